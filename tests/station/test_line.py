"""Whole stations from a station file: several cameras, serial numbers, products, and both PLC protocols."""

import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ncedge.station.plc.registers import VERDICTS
from tests.peers import EmulatedCamera, Plc, eventually, free_port


@pytest.mark.slow
def test_two_industrial_cameras_give_one_verdict_under_a_serial_number(
    serve_file, ncedge, bundle, good_image, bad_image, tmp_path
):
    plc, (top, side) = Plc(), (EmulatedCamera(tmp_path, good_image, index) for index in range(2))
    bundles = {"top": str(bundle), "side": str(shutil.copytree(bundle, tmp_path / "side"))}
    station = serve_file(
        cameras={"top": top.settings, "side": side.settings},
        products={"plate": bundles, "lid": bundles},
        modbus=plc.port,
        timeout=30,
        stall=30,
        hold=60,
    )
    assert plc.cycle(1, serial="=Å-1")["verdict"] == VERDICTS["pass"]
    side.show(bad_image)
    assert plc.cycle(2, serial="B", product=2).items() >= {"verdict": VERDICTS["reject"], "product": 2}.items()
    side.show(None)
    assert plc.cycle(3, serial="C").items() >= {"verdict": VERDICTS["error"], "fault": 1 << 2}.items()
    side.show(good_image)
    assert plc.cycle(4, serial="D", product=3)["verdict"] == VERDICTS["error"]
    assert plc.cycle(5, serial="E")["verdict"] == VERDICTS["pass"]
    assert station.ask("/v1/trigger", b"")[0] == station.ask("/v1/inspect?view=top", good_image.read_bytes())[0] == 409

    (part,) = station.ask("/v1/parts?serial=B")[1]
    assert (part["bundle"], part["trigger"], part["reason"][:5]) == ("lid", 2, "side:")
    assert [(view["name"], view["result"]["verdict"]) for view in part["views"]] == [
        ("top", "pass"),
        ("side", "reject"),
    ]
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert all(view["model"] == manifest["model"] and view["limit"] > 0 for view in part["views"])
    eventually(lambda: station.ask("/v1/parts/2/overlay.jpg?view=side")[0] == 200)
    assert station.ask("/v1/parts/2/image")[1] != station.ask("/v1/parts/2/image?view=top")[1]
    assert station.ask("/v1/parts/2/image?view=../top")[0] == station.ask("/v1/parts/9")[0] == 404
    station.process.kill()
    station.process.wait()
    rows = list(csv.DictReader(io.StringIO(ncedge("record", station.data)[1])))
    assert [row["serial"] for row in rows] == ["'=Å-1", "B", "C", "D", "E"]
    assert [row["reason"][:29] for row in rows[2:4]] == [
        "side: the frame is incomplete",
        "top: there is no product numb",
    ]


@pytest.mark.slow
def test_a_trigger_over_http_waits_for_a_file_and_an_upload(serve_file, bundle, good_image, bad_image, tmp_path):
    keys = {"cameras": {"top": ".", "side": None}, "products": {"plate": dict.fromkeys(("top", "side"), str(bundle))}}
    station = serve_file(**keys, timeout=30)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(station.ask, "/v1/trigger?serial=SN1", b"")
        assert station.ask("/v1/inspect?view=side&serial=SN0", good_image.read_bytes())[0] == 409
        eventually(lambda: station.ask("/v1/inspect?view=side&serial=SN1", bad_image.read_bytes())[0] == 202)
        shutil.copy(good_image, tmp_path / "1.png")
        code, part = waiting.result()
    assert (code, part["verdict"], part["serial"]) == (200, "reject", "SN1")
    eventually(lambda: station.ask("/v1/parts/1/overlay.jpg")[0] == 200)
    assert station.status()["dropped_frames"] == 0  # its own pictures lie within the watched folder

    station.process.kill()
    station.process.wait()
    shutil.copy(good_image, tmp_path / "2.png")
    station = serve_file(**keys)
    assert station.ask("/v1/parts?kind=fault")[1][0]["reason"].endswith("were not inspected: 1")
    assert station.status()["verdicts"] == {}


@contextmanager
def opcua_client(port, keys=None, user="plc", password="secret"):
    from asyncua.sync import Client, ThreadLoop

    with ThreadLoop() as loop:
        client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=30, tloop=loop)
        if user:
            client.set_user(user)
            client.set_password(password)
        if keys:
            client.set_security_string(f"Basic256Sha256,SignAndEncrypt,{keys[0]},{keys[1]}")
        with client:
            yield client


@pytest.mark.slow
def test_opc_ua_has_the_same_handshake_for_a_known_user_and_certificate(
    serve_file, bundle, good_image, bad_image, tmp_path
):
    ua = pytest.importorskip("asyncua").ua
    from ncedge.station.certificates import own_certificate

    known, stranger = (own_certificate(tmp_path / name, "127.0.0.1", opcua=True) for name in ("plc", "stranger"))
    port, plc, heard = free_port(), Plc(), []
    station = serve_file(
        products={name: {"camera": str(bundle)} for name in ("plate", "lid")},
        opcua={"address": port, "user": "plc", "password": "secret", "trusted": ["plc/certificate.der"]},
        modbus=plc.port,
        timeout=30,
        hold=60,
    )
    for wrong in ({"keys": stranger}, {"keys": known, "password": "guess"}, {"keys": known, "user": None}, {}):
        with pytest.raises(ua.UaError), opcua_client(port, **wrong):
            pass

    class Subscriber:
        def datachange_notification(self, _node, state, _data):
            heard.append(tuple(state[2:4]))

    with opcua_client(port, known) as client:
        index = client.get_namespace_index("urn:ncedge:station")
        names = ("Trigger", "NextSerial", "NextProduct", "Busy", "Answered", "Verdict", "State")
        trigger, serial, product, busy, answered, verdict, state = (client.get_node(f"ns={index};s={n}") for n in names)
        client.create_subscription(10, Subscriber()).subscribe_data_change(state)
        for value, image, expected in ((1, good_image, "pass"), (2, bad_image, "reject")):
            client.write_values(
                [trigger, serial, product], [ua.Variant(value, ua.VariantType.UInt16), f"SN{value}", "lid"]
            )
            assert client.read_values([busy, answered, verdict]) == [1, 0, 0]
            station.inspect(image)
            assert client.read_values([busy, answered, verdict]) == [0, value, VERDICTS[expected]]
            assert state.read_value()[:6] == list(plc.read().values())[:6]
            eventually(lambda value=value, expected=expected: (value, VERDICTS[expected]) in heard)
        with pytest.raises(ua.UaError):
            verdict.write_value(ua.Variant(1, ua.VariantType.UInt16))
    assert set(heard) <= {(0, 0), (1, VERDICTS["pass"]), (2, VERDICTS["reject"])}
    assert [(part["serial"], part["bundle"]) for part in station.ask("/v1/parts")[1]] == [
        ("SN2", "lid"),
        ("SN1", "lid"),
    ]
