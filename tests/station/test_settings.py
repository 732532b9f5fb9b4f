"""The station file, and the options that stand for it."""

import re
from pathlib import Path

import pytest

from ncedge import NcedgeError
from ncedge.sources.settings import CameraSettings
from ncedge.station.certificates import for_tls, own_certificate
from ncedge.station.settings import (
    BeltSettings,
    EthernetIpSettings,
    GpioSettings,
    OpcUaSettings,
    S7Settings,
    Settings,
    from_file,
)

DOCS = Path(__file__).parents[2] / "docs"
PRODUCTS = "products: {plate: {top: b}}\n"


def test_the_docs_example_is_valid_and_paths_start_at_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NCEDGE_OPCUA_PASSWORD", "secret")
    page = (DOCS / "station-file.md").read_text()
    (file := tmp_path / "station.yaml").write_text(re.search(r"```yaml\n(.+?)```", page, re.DOTALL)[1])
    settings = from_file(file, timeout=3)
    assert (list(settings.cameras), settings.timeout, settings.data) == (
        ["top", "side"],
        3,
        tmp_path / "ncedge-station",
    )
    assert settings.products["bracket"]["side"] == tmp_path / "bundles/bracket-side"
    tables = Settings, CameraSettings, OpcUaSettings, EthernetIpSettings, S7Settings, GpioSettings, BeltSettings
    keys = [key for table in tables for key in table.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", ["plc.md", "belt.md"])
def test_the_examples_for_plcs_and_belts_are_valid(page, tmp_path):
    examples = re.findall(r"```yaml\n(.+?)```", (DOCS / page).read_text(), re.DOTALL)
    for example in examples:
        (file := tmp_path / "station.yaml").write_text(example)
        assert from_file(file).has_plc
    assert len(examples) >= 2


def test_a_token_crosses_a_network_under_tls_unless_that_is_turned_off():
    given = ({}, {"host": "192.168.0.20"}, {"host": "0.0.0.0", "tls": False}, {"certificate": "a", "key": "b"})
    assert [Settings(**keys).uses_tls for keys in given] == [False, True, False, True]


def test_a_key_of_another_certificate_is_named(tmp_path):
    (certificate, _), (_, key) = (own_certificate(tmp_path / name, "localhost", opcua=False) for name in "ab")
    with pytest.raises(NcedgeError, match=r"b/key\.pem must be a certificate and its key"):
        for_tls(Settings(certificate=certificate, key=key))


def test_names_and_sources_that_look_like_numbers_stay_as_written(tmp_path):
    (file := tmp_path / "s.yaml").write_text(
        "cameras: {1: {source: 0, size: 640 x 480}}\nproducts: {0815: {1: b}}\nmqtt:"
    )
    settings = from_file(file)
    assert (settings.cameras["1"].source, settings.cameras["1"].size) == ("0", (640, 480))
    assert list(settings.products) == ["0815"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no products"),
        ("timout: 2", "timout: unknown key; the nearest is 'timeout'"),
        ("timeout: 2 s", "timeout: Input should be a valid number, unable to parse string as a number, not '2 s'"),
        ("cameras: [a, b]", "cameras: expected indented lines"),
        ("cameras: {top: {exposur: 2}}", "cameras.top.exposur: unknown key; the nearest is 'exposure'"),
        ("cameras: {top: {source: 'rtsp://a', gain: 2}}", "gain can be set only for USB and industrial cameras"),
        ("cameras: {top: {source: 0, size: 640}}", "a size like 1920x1080"),
        ("cameras: {top: {source: 0, delay: 2}}", "shorter than the timeout"),
        ("cameras: {top: {source: 'genicam:1', pixel_format: mono}}", "the likes of Mono8"),
        ("cameras: {top: 0, side: 0}", "the same source"),
        ("cameras: {top: 0, side: 1}\n" + PRODUCTS, "products.plate needs one bundle for each camera (top, side)"),
        ("cameras: {top: 0}\nproducts: {../up: {top: b}}", "a folder's name"),
        ("cameras: {top: }\n" + PRODUCTS, "b: no such folder"),
        ("cameras: {top: 0, top: 1}", "top is given twice"),
        ("modbus: plc", "expected PORT or HOST:PORT"),
        ("s7: {address: 102, db: 1}", "expected the PLC's address"),
        ("s7: {address: 127.0.0.1, db: 1}\nmodbus: 5020", "a station has one PLC"),
        ("gpio: {lines: {trigger: 0, pass: 1}}", "nothing shows a dead station"),
        ("gpio: {lines: {ready: 0, pass: 1}}\nmodbus: 5020", "gpio.lines needs a trigger"),
        ("gpio: {lines: {trigger: 0, ready: 1, pass: 2}}\nbelt: {in_view: 1}", "need belt.eject_after or"),
        ("belt: {in_view: 1, eject_after: 0.5}", "eject_after must be longer than in_view"),
        ("belt: {in_view: 1, eject_after: 2, moves: left}", "exactly one camera, with a source"),
        ("belt: {in_view: 1}\ncameras: {top: inbox}", "a file does not say when it was exposed"),
        ("opcua: {address: '0.0.0.0:4840'}", "needs a user or trusted certificates"),
        ("modbus: 0.0.0.0:502", "needs the PLC's address in modbus_allow"),
        ("modbus_allow: plc", "modbus_allow.0: expected an address like"),
        ("certificate: a.pem", "both certificate and key"),
        ("{certificate: a.pem, key: b.pem, tls: false}", "of no use without TLS"),
        ("cameras: {top: }\naccepts: {lid: a}\n" + PRODUCTS, "accepts.lid is none of the products (plate)"),
        ("opcua: {address: 4840, user: plc}", "needs a password"),
    ],
)
def test_a_mistake_in_the_file_is_named(ncedge, tmp_path, text, message):
    (tmp_path / "station.yaml").write_text(text)
    status, _, err = ncedge("serve", tmp_path / "station.yaml")
    assert status and message in err and not (tmp_path / "ncedge-station").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bundle --source a --source b", "--source takes one camera"),
        ("station.yaml --source a", "give it alone"),
        ("bundle --modbus plc", "--modbus: expected PORT or HOST:PORT"),
    ],
)
def test_options_that_cannot_work_are_refused(ncedge, arguments, message):
    status, _, err = ncedge("serve", *arguments.split())
    assert status == 2 and message in err
