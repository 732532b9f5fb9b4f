"""The one handshake, over every protocol."""

import asyncio
import json
import os
import signal
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pytest
import yaml

from ncedge.formats.record_search import Search, find_parts
from ncedge.runtime.result import Piece
from ncedge.sources.base import Frame
from ncedge.station.parts import Evidence
from ncedge.station.plc.connecting import connected
from ncedge.station.plc.registers import DETAILS, MOST_PIECES, SIZE
from ncedge.station.plc.triggers import Triggers
from ncedge.station.supervisor import Supervisor
from tests.peers import broker, eventually, free_port
from tests.station import plcs

PIECES = tuple(
    Piece(x=100.4 + n, y=4000.6, angle=-12.34 * (n % 2), scale=1, verdict=verdict, score=1, reason="")
    for n, verdict in enumerate(["pass", "reject", *["pass"] * MOST_PIECES])
)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@contextmanager
def serving(station):
    """Its connections, on an event loop of their own."""
    loop, connections = asyncio.new_event_loop(), connected(station)
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    asyncio.run_coroutine_threadsafe(connections.__aenter__(), loop).result(120)
    try:
        yield station
    finally:
        asyncio.run_coroutine_threadsafe(connections.__aexit__(None, None, None), loop).result(120)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def show(station, image, **evidence):
    return station.upload("camera", Frame("", image), Evidence(time.monotonic(), **evidence)).part


def finding_pieces(inspect):
    """As a bundle with pieces and taught kinds would."""

    def inspecting(*arguments):
        shot = inspect(*arguments)
        result = replace(shot.inspection.result, pieces=PIECES, defect="dent")
        manifest = shot.manifest.model_copy(update={"kinds": ("scratch", "dent")})
        return replace(shot, inspection=replace(shot.inspection, result=result), manifest=manifest)

    return inspecting


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [plcs.Modbus, plcs.OpcUa, plcs.EthernetIp, plcs.S7, plcs.Wires])
def test_only_a_parts_own_picture_passes_it_through_faults_lost_connections_and_restarts(
    protocol, running, stack, bundle, good_image, bad_image, tmp_path, monkeypatch
):
    plc, failed = protocol(stack, tmp_path, monkeypatch), "error" if protocol.has_numbers else "reject"
    keys = {"products": {name: {"camera": bundle} for name in ("plate", "lid")}, **plc.keys}

    def cycle(trigger, image, expected, **request):
        plc.ask(trigger, f"SN{trigger}", **request)
        eventually(plc.is_busy)
        assert plc.verdict() is None
        part = show(station, image)
        assert eventually(plc.verdict) == part.verdict == expected
        assert part.trigger and part.serial == (f"SN{trigger}" if plc.has_numbers else None)
        return part

    with serving(running(**keys)) as station:
        eventually(plc.is_ready)
        cycle(1, good_image, "pass")
        with monkeypatch.context() as taught:
            taught.setattr(station.products, "inspect", finding_pieces(station.products.inspect))
            part = cycle(40000, bad_image, "reject", product=2)
        if plc.has_numbers:
            assert (part.bundle, plc.state()["product"], plc.state()["number"]) == ("lid", 2, part.number)
            details = plc.read(DETAILS)
            assert details[:12] == [40000, 2, MOST_PIECES + 2, 1, 1, 100, 4001, 0, 2, 101, 4001, 65536 - 1234]
            assert details[-4:] == [1, 99 + MOST_PIECES, 4001, 65536 - 1234]

        cycle(3, good_image, "pass")
        assert not plc.has_numbers or plc.read(DETAILS) == [3] + [0] * (len(DETAILS) - 1)
        station.faults.set("camera", "it is unplugged")
        eventually(lambda: plc.verdict() == failed and not plc.is_ready())
        station.faults.set("camera", None)

        eventually(plc.is_ready)
        cycle(4, good_image, "pass")
        plc.disconnect()
        if not plc.has_numbers:
            assert plc.verdict() != "pass"
        else:  # the next part comes meanwhile, and a good picture that no known trigger asked for
            plc.ask(5, "SN5")
            assert show(station, good_image).trigger is None and plc.verdict() is None
        plc.reconnect()
        if "cycle" in str(plc.keys):  # a PLC that is read has kept that trigger, whose age nobody knows
            assert eventually(plc.verdict) == "error"
            (row,) = find_parts(station.archive.folder, Search(serial="SN5"), 9)
            assert "while the station was not connected" in row.result["reason"]
        eventually(plc.is_ready)
        assert plc.verdict() != "pass"

        plc.ask(0)  # as a PLC does when it starts, to count from 1 again
        eventually(lambda: not station.handshake().trigger)
        cycle(1, bad_image, "reject")
        cycle(2, good_image, "pass")

    assert plc.verdict() is None and not plc.is_ready()
    with serving(running(**keys)) as station:
        eventually(plc.is_ready)
        assert plc.verdict() != "pass"
        cycle(3, good_image, "pass")


def test_a_belt_is_not_ready_while_its_plc_is_silent(running):
    station = running(supervised=False, modbus=0, belt={"in_view": 60})
    station.check_plc()
    assert station.handshake().faults == {"plc"}
    Triggers(station).write(0, "", None, serial_in_request=False)
    station.check_plc()
    assert not station.handshake().faults
    station.plc_heard -= 61
    with closing(Supervisor(station)):
        assert "in every cycle" in eventually(station.faults.stopping)


@pytest.mark.slow
def test_a_belt_over_wires_ejects_in_time_and_ready_drops_when_the_station_hangs_or_is_killed(
    serve_file, bundle, good_image, bad_image, tmp_path, monkeypatch
):
    wires, belt = plcs.Wires(None, tmp_path, monkeypatch), {"in_view": 30, "eject_triggers": 2, "pulse": 600}
    header = wires.header
    station = serve_file(products={"plate": {"camera": str(bundle)}}, belt=belt, timeout=60, **wires.keys)
    eventually(wires.is_ready)
    header.set_trigger(True)
    eventually(lambda: header.high() == {"ready", "busy", "reject"})  # nobody knows the part at the ejector
    assert station.ask("/v1/inspect?trigger=1", good_image.read_bytes())[1]["verdict"] == "pass"
    eventually(lambda: header.high() == {"ready", "reject"})
    station.process.send_signal(signal.SIGSTOP)
    eventually(lambda: header.high() == {"reject"})
    station.process.send_signal(signal.SIGCONT)
    eventually(wires.is_ready)
    os.kill(header.owner, signal.SIGTERM)  # as a service manager tells every process
    station.process.kill()
    station.process.wait()
    eventually(lambda: not header.high())


@pytest.mark.slow
def test_info_checks_each_connection_and_says_what_to_mend(ncedge, stack, bundle, tmp_path, monkeypatch):
    def check(**keys):
        base = {"products": {"plate": {"camera": str(bundle)}}, "port": 0}
        (file := tmp_path / "station.yaml").write_text(yaml.safe_dump(base | keys))
        status, out, _ = ncedge("info", file, "--json")
        wrong = {name: found["detail"] for name, found in json.loads(out).items() if not found["works"]}
        assert status == bool(wrong) and not (tmp_path / "ncedge-station").exists()
        return wrong

    tags = [f"ncedge=INT[{SIZE}]", "short=INT[100]", f"wide=DINT[{SIZE}]"]
    logix, siemens, small = plcs.EthernetIp(stack, tags=tags), plcs.S7(stack), plcs.S7(stack, size=200)
    wires, port = plcs.Wires(stack, tmp_path, monkeypatch), free_port()
    stack.enter_context(broker(port))
    assert check(**logix.keys, **wires.keys, mqtt=f"127.0.0.1:{port}") == check(**siemens.keys) == {}
    assert not wires.header.history() and not any(siemens.memory)

    def changed(plc, **keys):
        ((name, settings),) = plc.keys.items()
        return check(**{name: settings | keys})[name]

    for tag in ("short", "wide"):
        assert f"INT[{SIZE}]" in changed(logix, tag=tag)
    assert "tag absent" in changed(logix, tag="absent") or "does not answer" in changed(logix, tag="absent")
    assert "448 bytes" in changed(small) and "DB8" in changed(siemens, db=8)
    for plc in (logix, siemens):
        assert "check the cable" in changed(plc, address=f"127.0.0.1:{free_port()}")
    assert "gpiodetect" in changed(wires, chip="none")
    assert "no line 99 for `ready`" in changed(wires, lines={"trigger": 0, "ready": 99, "pass": 2})
    wrong = check(
        products={"plate": {"camera": "none"}},
        cameras={"camera": "inbox"},
        data="station.yaml/data",
        host="0.0.0.0",
        modbus=port,
        mqtt=f"127.0.0.1:{free_port()}",
    )
    assert list(wrong) == ["products.plate.camera", "cameras.camera", "data", "port", "modbus", "mqtt"]
    assert "token" in wrong["port"] and "already in use" in wrong["modbus"]
