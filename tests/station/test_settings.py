"""The station file, and the options that stand for it."""

import re
from pathlib import Path

import pytest

from ncedge import NcedgeError
from ncedge.sources.settings import CameraSettings
from ncedge.station.certificates import for_tls, own_certificate
from ncedge.station.settings import OpcUaSettings, Settings, from_file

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
    keys = [key for table in (Settings, CameraSettings, OpcUaSettings) for key in table.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []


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
