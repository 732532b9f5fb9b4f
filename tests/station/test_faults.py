"""A station that cannot judge says so, and ends if only a new process can help."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ncedge import NcedgeError
from ncedge.formats.record_search import Search, find_parts
from ncedge.runtime.backends import choice
from ncedge.sources.base import Frame
from ncedge.sources.watched import WatchedFolder
from ncedge.station.parts import Evidence
from ncedge.station.plc.registers import REGISTERS, VERDICTS, read_registers
from tests.peers import Plc, eventually


def inspect(station, image):
    return station.upload("camera", Frame("", image), Evidence(time.monotonic())).part


def registers(station):
    return dict(zip(REGISTERS, read_registers(station), strict=True))


def test_the_selected_bundle_outlasts_a_restart_and_no_other_takes_its_place(running, bundle, good_image, tmp_path):
    bundles = [bundle, shutil.copytree(bundle, tmp_path / "other")]
    for expected in (bundle.name, "other"):
        station = running(bundles=bundles)
        assert station.products.selected == expected
        station.products.select("other")
    station = running()
    assert "other was selected" in station.faults.stopping() and inspect(station, good_image).verdict == "error"
    assert station.trigger(1).result(30).part.verdict == "error"
    assert (registers(station)["fault"] & 1 << 5, registers(station)["product"]) == (1 << 5, 0)
    station.trigger(2, product=bundle.name)
    assert inspect(station, good_image).verdict == "pass" and not station.faults.stopping()


def test_a_backend_that_breaks_is_a_fault_until_the_bundle_is_reloaded(running, bundle, good_image):
    station = running(supervised=False)
    station.products.pipelines(bundle.name)["camera"].backend.close()
    assert inspect(station, good_image).verdict == "error"
    assert list(station.faults.by_kind()) == ["backend"] and registers(station)["fault"] == 1 << 4
    station.products.reload(bundle.name)
    assert not station.faults.by_kind() and inspect(station, good_image).verdict == "pass"


def test_a_broken_gpu_is_not_replaced_by_the_processor_unasked(running, simulation, own_bundle, monkeypatch):
    options = {"bundles": [own_bundle], "supervised": False}
    station = running(backend="auto", **options)
    monkeypatch.setattr(choice, "BACKENDS", {name: choice.BACKENDS[name] for name in ("tensorrt", "cpu")})
    monkeypatch.setattr(simulation.modules["pycuda.driver"], "init", lambda: 1 / 0)
    for attempt in (lambda: station.products.reload("bundle"), lambda: running(backend="auto", **options)):
        with pytest.raises(NcedgeError, match=r"installed for a GPU, which cannot run .* give --backend cpu"):
            attempt()
    assert running(backend="cpu", **options).products.pipelines("bundle")["camera"].backend.name == "cpu"


def test_a_backend_that_failed_once_is_tried_again_unasked(running, bundle, good_image, monkeypatch):
    station = running()
    with monkeypatch.context() as broken:
        broken.setattr(station.products.pipelines(bundle.name)["camera"].backend, "run", None)
        assert inspect(station, good_image).verdict == "error"
    eventually(lambda: not station.faults.stopping())
    assert not station.faults.fatal


@pytest.mark.slow
def test_a_backend_that_stays_broken_ends_the_process(serve_file, bundle, good_image, tmp_path):
    lose_the_gpu = f"""
import os
from ncedge.runtime import pipeline
run_all = pipeline.run_all
def run(*arguments):
    if os.path.exists({str(tmp_path / "lost")!r}):
        raise RuntimeError("CUDA error 700: an illegal memory access was encountered")
    return run_all(*arguments)
pipeline.run_all = run
"""
    plc = Plc()
    station = serve_file(lose_the_gpu, products={"plate": {"camera": str(bundle)}}, modbus=plc.port)
    (tmp_path / "lost").touch()
    assert station.inspect(good_image)[0] == 422
    assert (station.ask("/health")[0], plc.read()["fault"]) == (503, 1 << 4)
    assert "CUDA error 700" in station.process.communicate(timeout=60)[1].splitlines()[-1]
    assert station.process.returncode == 1


def test_an_inference_that_hangs_is_a_fault_and_its_late_pass_answers_nothing(running, bundle, good_image, monkeypatch):
    station, released = running(timeout=0.3, hang=0.1), threading.Event()
    backend = station.products.pipelines(bundle.name)["camera"].backend
    monkeypatch.setattr(backend, "run", lambda frames, run=backend.run: released.wait(60) and run(frames))
    with ThreadPoolExecutor(1) as pool:
        waiting, _ = station.trigger(1, "SN1"), pool.submit(inspect, station, good_image)
        assert waiting.result(30).part.verdict == "error"
        eventually(lambda: station.supervisor.check_for_hangs() or station.faults.fatal)
        assert "an inspection" in station.faults.stopping() and registers(station)["fault"] == 1 << 3 | 1 << 4
        released.set()
    assert registers(station)["verdict"] == VERDICTS["error"]
    assert [part.verdict for part in find_parts(station.archive.folder, Search(serial="SN1"), 9)] == ["error"]


def test_a_listener_that_raises_stops_nothing(running, good_image, tmp_path):
    (tmp_path / "inbox").mkdir()
    station, heard = running(tmp_path / "inbox"), []
    station.listeners += [lambda _: 1 / 0, heard.append]
    for name in ("a.png", "b.png"):
        shutil.copy(good_image, tmp_path / "inbox" / name)
    eventually(lambda: len(heard) == 2)
    assert not station.faults.by_kind()


def test_a_thread_that_dies_is_a_fatal_fault(running, tmp_path, monkeypatch):
    monkeypatch.setattr(WatchedFolder, "_hand_on", lambda _: 1 / 0)
    (tmp_path / "inbox").mkdir()
    station = running(tmp_path / "inbox")
    assert "the reader of camera has stopped: ZeroDivisionError" in eventually(station.faults.stopping)
    assert station.faults.fatal and registers(station)["fault"] == 1 << 6


def test_a_deleted_record_stops_verdicts_and_its_numbers_are_not_given_again(running, good_image, bad_image):
    station = running()
    assert [inspect(station, image).number for image in (bad_image, good_image)] == [1, 2]
    for path in station.archive.folder.glob("record.sqlite*"):
        path.unlink()
    assert "was deleted" in eventually(lambda: station.faults.fatal) and registers(station)["fault"] == 1 << 1
    assert ((part := inspect(station, good_image)).verdict, part.number) == ("error", None)
    station = running()
    assert inspect(station, bad_image).number > 2 and not station.faults.stopping()
    (notice,) = find_parts(station.archive.folder, Search(kind="fault"), 9)
    assert "the record was lost" in notice.result["reason"]


def test_a_trigger_that_a_crash_left_open_gets_one_row_at_the_next_start(running, good_image, tmp_path):
    station = running(supervised=False)
    station.trigger(1, "SN1")
    inspect(station, good_image)
    station.trigger(2, "SN2")
    station.noted.result(30)
    crashed = shutil.copytree(station.archive.folder, tmp_path / "as a crash leaves it")
    for _ in range(2):
        parts = find_parts(running(data=crashed).archive.folder, Search(), 9)
        assert [(part.serial, part.trigger, part.verdict) for part in parts] == [
            ("SN2", 2, "error"),
            ("SN1", 1, "pass"),
        ]
    assert (
        parts[0].result["reason"]
        == "the station ended before the verdict: it crashed, lost its power or could not write"
    )


def test_a_trigger_that_is_overtaken_or_interrupted_is_recorded_as_an_error(running):
    station = running()
    for value in (1, 1, 2):
        station.trigger(value, f"SN{value}")
    parts = find_parts(running().archive.folder, Search(), 9)
    assert [(part.serial, part.verdict, part.result["reason"].partition(":")[0]) for part in parts] == [
        ("SN2", "error", "the station was stopped"),
        ("SN1", "error", "the trigger changed before the verdict"),
    ]
