"""Videos, streams and USB cameras."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import write_image
from ncedge.sources import video_input
from ncedge.sources.base import UNKNOWN
from ncedge.sources.camera import Camera
from ncedge.sources.delay import delay_of
from ncedge.sources.files import Files
from ncedge.sources.opening import open_source
from ncedge.sources.pace import DriverClock, Pace
from ncedge.sources.settings import CameraSettings
from tests.drawn import draw_part
from tests.peers import camera, eventually, free_port


def at(port):
    return CameraSettings(source=f"http://127.0.0.1:{port}/")


def test_every_frame_of_a_video_is_inspected_and_truncation_is_an_error(
    ncedge, bundle, good_image, bad_image, tmp_path
):
    writer = cv2.VideoWriter(str(video := tmp_path / "line.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 10, (512, 384))
    for path in [good_image, bad_image] * 4:
        writer.write(cv2.imread(str(path)))
    writer.release()
    status, out, _ = ncedge("run", bundle, video, "--json", "--overlays", tmp_path / "out")
    assert status == 0 and [json.loads(line)["verdict"] for line in out.splitlines()] == ["pass", "reject"] * 4
    assert (tmp_path / "out/line.avi#7.overlay.jpg").exists()
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    status, out, _ = ncedge("run", bundle, video)
    assert status == 1 and "truncated" in out.splitlines()[-1]


CODECS = {"avi": "mjpeg", "ts": "libx264", "wmv": "wmv2", "mkv": "libx264", "mp4": "libx264", "mpg": "mpeg2video"}


def write_video(path, frames=12, rotation=0, **options):
    """Each frame has its own brightness."""
    with av.open(path, "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        codec = CODECS[path.suffix[1:].lower()]
        pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        video = container.add_stream(codec, 25, width=128, height=96, pix_fmt=pixel_format, bit_rate=10**7, **options)
        if rotation:
            video.set_display_rotation(rotation)
        for number in range(frames):
            picture = av.VideoFrame.from_ndarray(draw_part(number) // 2 + 8 * (number % 12), "bgr24")
            container.mux(video.encode(picture))
        container.mux(video.encode())
    return path


@pytest.mark.parametrize("suffix", CODECS)
def test_a_video_gives_every_frame_and_wherever_it_is_cut_only_whole_ones(tmp_path, suffix):
    data = (path := write_video(tmp_path / f"line.{suffix}")).read_bytes()
    whole = [frame.image for frame in Files(path)]
    assert np.diff([each.mean() for each in whole]) == pytest.approx([8] * 11, abs=1.5)
    for length in np.linspace(0, len(data), 100)[:-1].astype(int):
        path.write_bytes(data[:length])
        frames = list(Files(path))
        assert all(frame.fault or any(np.array_equal(frame.image, each) for each in whole) for frame in frames), length


def test_a_video_that_is_cut_within_its_last_frame_ends_in_an_error(tmp_path):
    data = (path := write_video(tmp_path / "line.avi", 60)).read_bytes()
    last = data.rindex(b"\xff\xd8\xff")
    path.write_bytes(data[: last + 900])
    assert [frame.fault for frame in Files(path)] == [None] * 59 + ["the video is damaged or truncated after 59 frames"]


def test_a_recording_that_starts_between_key_frames_is_read_from_the_next(tmp_path):
    data = (path := write_video(tmp_path / "line.ts", 24, options={"g": "8", "sc_threshold": "0"})).read_bytes()
    path.write_bytes(data[len(data) // 5 // 188 * 188 :])
    assert [frame.fault for frame in Files(path)] == [None] * 16


def test_a_phones_video_is_turned_upright_as_opencv_does(tmp_path):
    turned = write_video(tmp_path / "turned.mp4", rotation=90)
    assert next(iter(Files(turned))).image.shape == (128, 96, 3)
    assert cv2.absdiff(next(iter(Files(turned))).image, cv2.VideoCapture(str(turned)).read()[1]).mean() < 2


def test_a_video_in_a_folder_is_inspected_by_run_and_named_elsewhere(tmp_path, caplog):
    write_image(tmp_path / "1.png", draw_part())
    write_video(tmp_path / "2.TS")
    (tmp_path / "3.wmv").write_text("no video")
    frames = list(open_source(CameraSettings(source=str(tmp_path))))
    assert [Path(frame.source).name for frame in frames] == ["1.png", *(f"2.TS#{n}" for n in range(12)), "3.wmv"]
    assert "damaged" in frames[-1].fault and not caplog.text
    assert images_in(tmp_path) == [tmp_path / "1.png"] and "2.TS" in caplog.text


def test_a_slow_reader_gets_the_newest_frame_and_a_count_of_the_rest(good_image):
    with camera(port := free_port(), [good_image]), closing(iter(source := Camera(at(port), 10))) as frames:
        first = next(frames)
        eventually(lambda: source.dropped >= 3)
        numbers = [int(frame.source.rpartition("#")[2]) for frame in (first, next(frames))]
    assert numbers[1] - numbers[0] > 1


def test_a_slow_reader_still_gets_the_first_frame_after_each_trigger(good_image):
    settings = CameraSettings(source=f"http://127.0.0.1:{(port := free_port())}/", delay=0.01)
    with camera(port, [good_image]), closing(iter(source := Camera(settings, 30, triggered=True))) as frames:
        next(frames)
        moments = [time.monotonic()]
        for _ in range(2):
            source.request(moments[-1] + 30)
            eventually(lambda: not source._requests)
            moments.append(time.monotonic())
        dropped = source.dropped
        eventually(lambda: source.dropped > dropped + 1)
        assert np.searchsorted(moments, [next(frames).taken for _ in range(2)]).tolist() == [1, 2]


def test_a_frozen_camera_gives_its_picture_once(good_image):
    with camera(port := free_port(), [good_image], noise=0), closing(iter(Camera(at(port), 1))) as frames:
        eventually(lambda: next(frames).image is not None)
        assert "no new frame" in next(frames).fault


def test_a_stalled_camera_is_an_error(ncedge, bundle):
    status, out, _ = ncedge("run", bundle, f"http://127.0.0.1:{free_port()}/", "--stall", 0.2, "--frames", 2, "--json")
    assert status == 1 and [json.loads(line)["reason"][:12] for line in out.splitlines()] == ["no new frame"] * 2


def test_a_stream_that_changes_size_is_a_fault_and_is_not_rescaled(good_image, tmp_path):
    cv2.imwrite(str(tmp_path / "small.png"), cv2.imread(str(good_image))[::2, ::2])
    with camera(port := free_port(), picture := [good_image]), closing(iter(Camera(at(port), 0.3))) as frames:
        eventually(lambda: next(frames).image is not None)
        picture[0] = tmp_path / "small.png"
        eventually(lambda: "its size is 256×192, and should be 512×384" in str(next(frames).fault))


def test_the_decoder_holds_no_frame_back(good_image, bad_image, tmp_path, monkeypatch):
    """Threads that each take a frame would give the first only once they had all been fed."""
    with av.open(tmp_path / "line.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=512, height=384, options={"tune": "zerolatency"})
        for path in [good_image, bad_image] * 5:
            container.mux(video.encode(av.VideoFrame.from_ndarray(cv2.imread(str(path)), "bgr24")))
    monkeypatch.setattr(video_input, "_as_they_arrive", lambda packets: ((p, n, 0) for n, p in enumerate(packets)))
    with closing(video_input.read_stream(str(tmp_path / "line.mkv"), 5)) as pictures:
        pixels, packet_number, *_ = next(pictures)
    assert packet_number == 0 and np.array_equal(pixels, cv2.VideoCapture(str(tmp_path / "line.mkv")).read()[1])


def test_a_station_that_decodes_too_slowly_from_its_start_learns_the_cameras_rate(good_image, monkeypatch):
    monkeypatch.setattr(Camera, "_flaw", lambda *_: time.sleep(0.2))  # a third of the camera's rate
    with camera(port := free_port(), [good_image], rate=15), closing(iter(source := Camera(at(port), 60))) as frames:
        eventually(lambda: next(frames) and source._pace._usual, 60)
        assert source._pace._usual < 0.15 and (frame := next(frames)).arrived - frame.exposed_by > 1  # and its age


STEADY_CAMERA = """
import sys
import threading
from tests.peers import camera
with camera(int(sys.argv[1]), [sys.argv[2]], rate=20):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_station_that_is_starved_from_its_start_learns_no_rate_but_the_cameras(tmp_path):
    write_image(picture := tmp_path / "small.png", draw_part()[::8, ::8])
    command = [sys.executable, "-c", STEADY_CAMERA, str(port := free_port()), picture]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as elsewhere:
        elsewhere.stdout.readline()
        with closing(source := Camera(at(port), 60)):
            usual, reader = sys.getswitchinterval(), threading.Thread(target=lambda: all(source), daemon=True)
            sys.setswitchinterval(0.1)  # the loop below then holds every other thread up for two frames' time
            try:
                reader.start()
                end = time.monotonic() + 60
                while source._pace._frames < 50 and time.monotonic() < end:
                    assert not source._pace._usual
            finally:
                sys.setswitchinterval(usual)
            assert eventually(lambda: source._pace._usual, 60) == pytest.approx(1 / 20, rel=0.15)


@pytest.mark.parametrize("stamped", [False, True])
def test_frames_count_only_once_the_backlog_of_connecting_has_drained(stamped):
    pace, exposed = Pace(), np.arange(100) / 25
    arrivals = np.maximum(exposed + 0.005, 1.1 + np.arange(100) / 1000)
    taken = np.array([pace.taken(*times[: 1 + stamped]) for times in zip(arrivals, exposed, strict=True)])
    assert (taken <= exposed).all() and (taken[:28] == UNKNOWN).all() and (taken[60:] > exposed[60:] - 0.05).all()


def test_a_stream_that_is_held_up_from_the_start_does_not_teach_a_wrong_pace():
    pace, exposed = Pace(), np.arange(500) / 25
    arrivals = np.maximum(exposed, np.r_[0, 2 + exposed[1:] / 1.4])
    taken = np.array([pace.taken(moment) for moment in arrivals])
    assert (taken <= exposed).all() and taken[-1] > exposed[-1] - 0.05


@pytest.mark.parametrize("growing", [0.25, 5])
def test_a_backlog_that_builds_up_and_then_moves_evenly_is_not_taken_for_the_present(growing):
    """As when the station is short of time to read an MJPEG stream, and then has just enough."""
    pace, exposed = Pace(), np.arange(1000) / 25
    late = np.clip(growing * (exposed - 4), 0, 0.6) - np.clip(0.05 * (exposed - 7), 0, 0.6)
    taken, lagging = np.array([(pace.taken(moment), pace.lagging) for moment in exposed + late]).T
    reconnected = lagging.argmax()
    assert 8 < exposed[reconnected] < 11 and (taken <= exposed)[:reconnected].all()


def test_a_station_that_is_short_of_time_does_not_take_its_own_pace_for_the_cameras():
    pace = Pace()
    assert [pace.taken(moment) for moment in np.arange(100) / 25][-1] > 3.9
    for start in range(10, 200, 10):  # it reads at half the rate, and connects again and again
        pace.connect()
        assert {pace.taken(start + moment) for moment in np.arange(70) / 12.5} == {UNKNOWN}
    pace.connect()
    assert [pace.taken(200 + moment) for moment in np.arange(25) / 25][-1] > 200.9


def test_a_connection_that_is_slow_to_start_may_begin_with_a_backlog():
    pace, exposed = Pace(), np.arange(50) / 25
    for start, late in ((0, 0), (10, 0.15)):
        pace.connect(start - 0.1)
        taken = [pace.taken(start + late + moment) for moment in exposed]
        assert -0.05 < taken[-1] - start - exposed[-1] < 0.01


def test_a_stream_that_loses_a_frame_now_and_then_keeps_up():
    pace, exposed = Pace(), np.delete(np.arange(3000) / 25, np.s_[100::70])
    taken, lagging = np.array([(pace.taken(moment), pace.lagging) for moment in exposed]).T
    assert not lagging.any() and (taken > exposed - 0.1)[100:].all()


def test_a_stamped_stream_that_stays_behind_is_known_to_be():
    pace, exposed = Pace(), np.arange(200) / 25
    taken = [pace.taken(moment + (0.8 if moment > 2 else 0), moment) for moment in exposed]
    assert exposed[-1] - 0.05 < taken[-1] <= exposed[-1] and pace.behind_s == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("width", "refused", "fault"), [(1280, None, None), (640, None, "640×720"), (1280, cv2.CAP_PROP_FPS, "rate")]
)
def test_a_usb_camera_gets_its_settings_or_is_a_fault(monkeypatch, width, refused, fault):
    given, rng = {}, np.random.default_rng(0)
    device = SimpleNamespace(
        isOpened=lambda: True,
        set=lambda key, value: given.update({key: value}) or key != refused,
        read=lambda: (time.sleep(0.02) or True, rng.integers(255, size=(720, width), dtype=np.uint8)),
        get=lambda _: 1000 * time.monotonic(),
        release=lambda: None,
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: device)
    settings = CameraSettings(source="0", size="1280x720", rate=30, exposure=5000)
    with closing(iter(Camera(settings, 0.2))) as frames:
        eventually(lambda: fault in str(next(frames).fault) if fault else next(frames).image is not None)
    size_and_rate = {cv2.CAP_PROP_FRAME_WIDTH: 1280, cv2.CAP_PROP_FRAME_HEIGHT: 720, cv2.CAP_PROP_FPS: 30}
    assert given == size_and_rate | ({} if refused else {cv2.CAP_PROP_AUTO_EXPOSURE: 1, cv2.CAP_PROP_EXPOSURE: 50})


def test_a_usb_frame_is_as_old_as_its_driver_says_however_evenly_it_comes(monkeypatch):
    """A simulated V4L2 device, whose queue holds each frame for 0.3 s."""
    opened, stamps, rng = [], [], np.random.default_rng(0)
    device = SimpleNamespace(
        isOpened=lambda: True,
        read=lambda: (time.sleep(0.02) or True, rng.integers(255, size=(9, 9), dtype=np.uint8)),
        get=lambda key: stamps.append(time.monotonic() - 0.3) or {cv2.CAP_PROP_POS_MSEC: 1000 * stamps[-1]}[key],
        release=lambda: None,
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *given: opened.append(given) or device)
    with closing(iter(Camera(CameraSettings(source="0"), 30, triggered=True))) as frames:
        frame = next(frames)
    number = 1 + int(frame.source.rpartition("#")[2])  # the first has no interval to go by
    assert opened == [(0, cv2.CAP_V4L2)] and UNKNOWN < frame.taken < stamps[number] - 0.039


@pytest.mark.parametrize("stamp", [0, 1.8e9], ids=["none", "wall clock"])
def test_a_driver_that_does_not_date_its_frames_is_a_fault(stamp):
    with pytest.raises(NcedgeError, match="does not date"):
        DriverClock().taken(5000, stamp)


def filmed(delay, contrast=60, jitter=0.0, adapting=0.0):
    """A simulated camera before the flashing screen. `adapting` is how far its automatic exposure undoes a flash."""
    rng, times = np.random.default_rng(0), np.arange(1, 30, 0.04)
    changes = np.cumsum(rng.uniform(0.6, 1.4, 30))
    shown = changes + delay + jitter * (np.arange(30) == 9)
    count = np.searchsorted(shown, times)
    since = np.where(count, times - shown[count - 1], 9)
    light = (count % 2 - 0.5) * (1 - adapting * (1 - np.exp(-since / 0.5)))
    return changes, list(zip(times, 100 + contrast * light + rng.normal(0, 1, len(times)), strict=True))


@pytest.mark.parametrize("delay", [0, 0.2, 1, 4])
@pytest.mark.parametrize("camera", [{}, {"contrast": 20}, {"adapting": 0.8}, {"jitter": 0.45}], ids=str)
def test_the_measured_delay_covers_the_slowest_flash_and_little_more(delay, camera):
    longest = delay + camera.get("jitter", 0)
    assert longest < delay_of(*filmed(delay, **camera)) <= 1.2 * longest + 0.2


@pytest.mark.parametrize("camera", [{"delay": 1, "contrast": 0}, {"delay": 14}], ids=str)
def test_a_camera_that_does_not_show_the_flashes_gets_no_delay(camera):
    with pytest.raises(NcedgeError, match="did not see the flashes"):
        delay_of(*filmed(**camera))


def test_the_delay_command_needs_a_stream_and_a_terminal(ncedge):
    assert "need no delay" in ncedge("delay", "0")[2]
    assert "terminal" in ncedge("delay", f"rtsp://127.0.0.1:{free_port()}/")[2]
