"""The previous part was good and this one is bad. However the good part's picture comes late, it must not answer."""

import os
import shutil
import signal
import time

import cv2
import numpy as np
import pytest

from ncedge.sources.base import Frame
from ncedge.sources.delay import measure_delay
from ncedge.sources.opening import open_source
from ncedge.sources.settings import CameraSettings
from ncedge.station.parts import Evidence
from tests.peers import camera, eventually, free_port, rtsp_camera


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def verdict_of(waiting):
    return waiting.result(60).part.verdict


def swap_while_held(station, picture, bad_image, hold, release):
    numbers = iter(range(1, 1000))
    eventually(lambda: verdict_of(station.trigger(next(numbers))) == "pass", 60)
    hold()
    time.sleep(1.2)
    picture[0] = bad_image
    time.sleep(0.1)
    waiting = station.trigger(next(numbers))
    time.sleep(0.05)
    release()
    assert verdict_of(waiting) == "reject"


@pytest.mark.slow
def test_an_mjpeg_streams_backlog_does_not_answer(running, good_image, bad_image):
    with camera(port := free_port(), picture := [good_image]) as flowing:
        station = running(f"http://127.0.0.1:{port}/", stall=20, delay=0.05)
        swap_while_held(station, picture, bad_image, flowing.clear, flowing.set)


@pytest.mark.slow
def test_an_rtsp_streams_backlog_does_not_answer(running, good_image, bad_image, tmp_path):
    with rtsp_camera(port := free_port(), picture := [good_image], tmp_path) as server:
        station = running(f"rtsp://127.0.0.1:{port}/camera", stall=20, delay=0.05)
        hold, release = (lambda each=each: server.send_signal(each) for each in (signal.SIGSTOP, signal.SIGCONT))
        swap_while_held(station, picture, bad_image, hold, release)


def test_a_stream_whose_delay_nobody_measured_answers_no_trigger(ncedge, running, bundle, tmp_path):
    address = f"rtsp://me:secret@127.0.0.1:{free_port()}/camera"
    status, _, err = ncedge("serve", bundle, "--source", address, "--modbus", free_port(), "--data", tmp_path / "data")
    assert status == 2 and "ncedge delay" in " ".join(err.split()) and "secret" not in err
    station = running(supervised=False)  # without a PLC it starts, and HTTP may trigger it
    station.sources["camera"] = open_source(CameraSettings(source=address))
    waiting = station.trigger(1)
    station.settle()
    assert verdict_of(waiting) == "error" and "ncedge delay" in waiting.result().part.result["reason"]


@pytest.mark.slow
def test_a_stream_that_is_a_second_late_answers_for_the_right_part_once_it_is_measured(
    running, good_image, bad_image, tmp_path
):
    screens = [tmp_path / "black.png", tmp_path / "white.png"]
    for level, path in zip((30, 220), screens, strict=True):
        cv2.imwrite(str(path), np.full((384, 512, 3), level, np.uint8))
    with camera(port := free_port(), picture := [screens[0]], rate=10, delay=1):
        stream = open_source(CameraSettings(source=(address := f"http://127.0.0.1:{port}/")), 20, trusting=True)
        delay = measure_delay(stream, lambda white: picture.__setitem__(0, screens[white]), seconds=12)
        picture[0] = good_image
        station, numbers = running(address, stall=20, delay=delay), iter(range(1, 1000))
        eventually(lambda: verdict_of(station.trigger(next(numbers))) == "pass", 60)
        picture[0] = bad_image
        assert delay > 1 and verdict_of(station.trigger(next(numbers))) == "reject"


def finish_late(station, inbox, bad_image, finish):
    """The late file is inspected, but as a part of its own."""
    waiting = station.trigger(1, "BAD")
    finish()
    eventually(lambda: station.latest and station.latest.part.verdict == "pass")
    assert not waiting.done() and station.latest.part.serial is None
    shutil.copy(bad_image, inbox / "bad.png")
    assert verdict_of(waiting) == "reject" and station.handshake().verdict == "reject"


@pytest.mark.parametrize("name", ["good.png", "good.png.part"])
def test_a_file_that_was_begun_before_the_trigger_does_not_answer(running, inbox, good_image, bad_image, name):
    station, data = running(inbox, stall=30), good_image.read_bytes()
    with (inbox / name).open("wb", buffering=0) as file:
        file.write(data[:5000])

        def finish():
            file.write(data[5000:])
            file.close()
            (inbox / name).rename(inbox / "good.png")

        finish_late(station, inbox, bad_image, finish)


def test_a_file_that_was_given_up_on_does_not_answer_once_it_is_finished(running, inbox, good_image, bad_image):
    station, data = running(inbox, stall=0.5), good_image.read_bytes()
    with (inbox / "good.png").open("wb", buffering=0) as file:
        file.write(data[:5000])
        assert "never finished" in eventually(lambda: station.latest).part.result["reason"]
        finish_late(station, inbox, bad_image, lambda: (file.write(data[5000:]), file.close()))


@pytest.mark.parametrize("within", ["", "yesterday"])
def test_an_old_file_that_is_moved_in_does_not_answer(running, inbox, good_image, bad_image, tmp_path, within):
    (tmp_path / "old" / within).mkdir(parents=True)
    os.utime(shutil.copy(good_image, tmp_path / "old" / within / "good.png"), (time.time() - 5,) * 2)
    moved = within or "good.png"
    finish_late(running(inbox), inbox, bad_image, lambda: (tmp_path / "old" / moved).rename(inbox / moved))


def test_a_folder_that_is_away_is_a_fault_and_what_came_meanwhile_does_not_answer(
    running, inbox, good_image, bad_image, tmp_path
):
    station = running(inbox)
    away = inbox.rename(tmp_path / "away")
    eventually(station.faults.stopping)
    shutil.copy(good_image, away / "good.png")
    finish_late(station, inbox, bad_image, lambda: away.rename(inbox))
    assert not station.faults.stopping()


@pytest.mark.parametrize("suffix", [".bmp", ".tif"])
def test_a_file_that_is_rewritten_in_place_is_read_only_when_it_is_closed(
    running, inbox, good_image, bad_image, suffix
):
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tif" else []
    good, bad = (cv2.imencode(suffix, cv2.imread(str(path)), options)[1].tobytes() for path in (good_image, bad_image))
    (path := inbox / f"part{suffix}").write_bytes(good)
    station = running(inbox, stall=30)
    waiting = station.trigger(1)
    with path.open("r+b", buffering=0) as file:
        file.write(bad[:20000])
        time.sleep(0.4)
        assert not waiting.done()
        file.write(bad[20000:])
    assert verdict_of(waiting) == "reject"


def test_an_upload_for_another_bundle_or_part_does_not_answer(running, bundle, good_image, bad_image, tmp_path):
    station = running(bundles=[bundle, shutil.copytree(bundle, tmp_path / "cookies")])
    began = time.monotonic()
    waiting = station.trigger(5, "BAD")
    for wrong in ({"product": "cookies"}, {"serial": "GOOD"}, {"trigger": 4}, {"taken": began}):
        entry = station.upload("camera", Frame("", good_image), Evidence(**{"taken": time.monotonic()} | wrong))
        assert (entry.part.verdict, entry.part.trigger, station.handshake().busy) == ("pass", None, True)
    station.upload("camera", Frame("", bad_image), Evidence(began, serial="BAD"))
    assert verdict_of(waiting) == "reject"
