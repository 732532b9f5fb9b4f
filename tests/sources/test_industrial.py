"""Industrial cameras, against Basler's emulator, and capturing from them."""

import io
import json
import sys
import time
from contextlib import ExitStack, closing

import cv2
import numpy as np
import pytest
import yaml

from ncedge.sources.genicam.device import follows
from ncedge.sources.opening import open_source
from ncedge.sources.settings import CameraSettings
from tests.peers import EmulatedCamera, camera, eventually, free_port


@pytest.fixture
def emulated(tmp_path, good_image, monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "2")
    return EmulatedCamera(tmp_path, good_image)


@pytest.fixture
def connect(emulated):
    """Gives the source, its frames, and the first of them, which says whether it has connected."""
    with ExitStack() as stack:

        def start(**changes):
            source = open_source(CameraSettings(**emulated.settings | changes), 30, triggered=True)
            frames = stack.enter_context(closing(iter(source)))
            return source, frames, next(frames)

        yield start


def take(source, frames):
    source.request(time.monotonic() + 30)
    return next(frames)


def test_the_command_lists_cameras_by_serial_number(ncedge, emulated):
    assert [each["source"] for each in json.loads(ncedge("cameras", "--json")[1])] == [
        "genicam:0815-0000",
        "genicam:0815-0001",
    ]
    assert "genicam:0815-0001  Basler" in ncedge("cameras")[1]


@pytest.mark.parametrize(
    ("pixel_format", "expected"),
    [
        ("Mono8", 113),
        ("Mono12", 1820),
        ("RGB8Packed", [10, 100, 200]),
        *((f"Bayer{tile}8", [10, 100, 200]) for tile in ("RG", "GR", "GB", "BG")),
        ("BayerRG12", [160, 1600, 3200]),
    ],
)
def test_each_pixel_format_gives_the_scenes_colour(connect, emulated, tmp_path, pixel_format, expected):
    cv2.imwrite(str(tmp_path / "orange.png"), np.full((384, 512, 3), (10, 100, 200), np.uint8))
    emulated.show(tmp_path / "orange.png")
    pixels = take(*connect(pixel_format=pixel_format)[:2]).image
    assert pixels.dtype == (np.uint16 if "12" in pixel_format else np.uint8) and pixels.shape[:2] == (384, 512)
    assert pixels[100, 100].tolist() == pixels[101, 101].tolist() == expected


def test_the_camera_gets_its_settings(connect):
    device = connect(exposure=2500, gain=6, rate=50)[0].device.link.camera
    found = device.ExposureTime.Value, device.Gain.Value, device.AcquisitionFrameRate.Value
    assert found == pytest.approx((2500, 6, 50), abs=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "genicam:123"}, "genicam:123: it is not connected; those that are: genicam:0815-0000, gen"),
        ({"size": "9000x100"}, "it does not take Width 9000: Value = 9000 must be equal or smaller than Max = 4096"),
        ({"features": {"Sharpnes": "1"}}, "it has no feature Sharpnes"),
        ({"features": {"TriggerMode": "Off"}}, "TriggerMode must stay On"),
    ],
)
def test_a_camera_that_cannot_be_set_up_is_an_outage_that_says_why(connect, changes, message):
    first = connect(**changes)[2]
    assert first.outage and message in first.fault


def test_each_request_gets_its_own_frame_or_an_error_and_a_lost_camera_returns(
    connect, emulated, good_image, bad_image
):
    source, frames, _ = connect()
    for image in (bad_image, good_image):
        emulated.show(image)
        asked = time.monotonic()
        assert (frame := take(source, frames)).taken >= asked and np.array_equal(frame.image, cv2.imread(str(image)))
    source.device.link.camera.ForceFailedBufferCount.Value = 1
    source.device.link.camera.ForceFailedBuffer.Execute()
    assert "incomplete" in (frame := take(source, frames)).fault and not frame.outage
    source.device._last_id -= 1  # the emulator cannot lose a frame
    assert "skipped" in take(source, frames).fault
    source.device.link.camera.FirePnPCallback.Execute()  # as if it were unplugged
    assert next(frames).outage and next(frames).is_sign_of_life
    assert take(source, frames).image is not None


def test_a_hardware_trigger_counts_only_the_one_pulse_that_follows_a_request(connect, monkeypatch):
    source, frames, _ = connect(trigger="Line1", exposure=50_000)
    device, restarts = source.device, []
    monkeypatch.setattr(device, "restart", lambda restart=device.restart: restarts.append(restart()))
    assert device.link.get("TriggerSource") == "Line1"
    device.link.fire(30)  # the emulator takes this for a pulse
    eventually(lambda: source.dropped == 1)
    source.request(time.monotonic() + 0.05)
    eventually(lambda: restarts)  # it had no frame, so one that is late must not reach the next part
    source.request((asked := time.monotonic()) + 30)
    eventually(lambda: source._looked > asked + 0.3)  # the emulator has no clock, so the frame is dated early
    device.link.fire(30)
    assert (frame := next(frames)).taken >= asked and frame.image is not None


def test_a_pulse_before_the_request_does_not_answer_although_its_frame_comes_after(connect):
    source = connect(trigger="Line1", exposure=400_000)[0]
    source.device.link.fire(30)
    source.request(time.monotonic() + 30)
    eventually(lambda: source.dropped == 1)
    assert len(source._requests) == 1


def test_requests_that_come_together_get_a_frame_each_unless_their_time_is_up(connect):
    source, frames, _ = connect(delay=0.2)
    source.request(time.monotonic() - 1)
    asked = [(time.monotonic(), source.request(time.monotonic() + 30))[0] for _ in range(3)]
    eventually(lambda: not source._requests and len(source._waiting) == 3)  # while the station is busy
    for number, moment in enumerate(asked):
        frame = next(frames)
        assert frame.source.endswith(f"#{number}") and moment <= frame.taken <= frame.exposed_by <= frame.arrived - 0.2
    assert not source.dropped and not source._waiting


def test_a_camera_that_has_lost_its_trigger_mode_is_set_up_again(connect):
    source, frames, _ = connect()
    source.device._as_set["TriggerMode"] = "as it was before a restart"
    assert "it has lost its settings" in next(frames).fault and next(frames).is_sign_of_life


@pytest.mark.parametrize(
    ("ids", "whole"),
    [((0, 0), True), ((0, 1), True), ((65535, 1), True), ((9, None), True), ((5, 0), False), ((0, 2), False)],
)
def test_a_frame_id_of_zero_is_the_first_or_means_none(ids, whole):
    assert follows(*ids) == whole


def test_capture_saves_what_the_station_would_see(ncedge, emulated, good_image, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n\n"))
    with camera(port := free_port(), [good_image]):
        cameras = {"top": emulated.settings | {"pixel_format": "Mono12"}, "side": f"http://127.0.0.1:{port}/"}
        (tmp_path / "station.yaml").write_text(yaml.safe_dump({"cameras": cameras}, sort_keys=False))
        status, out, err = ncedge("capture", tmp_path / "station.yaml", "-o", tmp_path / "good", "--ask", "--stall", 30)
    assert (status, len(out.splitlines())) == (0, 4), err
    with closing(iter(open_source(CameraSettings(**cameras["top"])))) as frames:
        seen = next(frame.image for frame in frames if frame.image is not None)
    saved = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in (tmp_path / "good/top").iterdir()]
    assert len(saved) == 2 and seen.dtype == np.uint16 and all(np.array_equal(each, seen) for each in saved)


def test_capture_stops_at_a_fault(ncedge, emulated, tmp_path):
    status, _, err = ncedge("capture", "genicam:123", "-o", tmp_path / "good")
    assert status == 1 and "not connected" in err and not (tmp_path / "good").exists()
