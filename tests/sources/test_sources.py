"""Videos, watched folders and dropped frames."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import pytest

from ncedge.sources.camera import Camera
from ncedge.sources.opening import open_source
from tests.peers import camera, eventually, free_port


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


def test_a_watched_file_is_read_once_it_is_complete(good_image, tmp_path):
    data = good_image.read_bytes()
    with ThreadPoolExecutor() as pool, closing(open_source(str(tmp_path), watch=True, stall_s=2)) as source:
        frames = iter(source)
        waiting = pool.submit(next, frames)
        (tmp_path / "a.png").write_bytes(data[:5000])
        time.sleep(0.5)
        assert not waiting.done()
        (tmp_path / "a.png").write_bytes(data)
        assert waiting.result(10).data() == data
        (tmp_path / "b.png").write_bytes(data[:5000])  # never finished
        assert pool.submit(next, frames).result(10).source.endswith("b.png")


def test_a_slow_reader_gets_the_newest_frame_and_a_count_of_the_rest(good_image):
    with (
        camera(port := free_port(), [good_image]),
        closing(iter(source := Camera(f"http://127.0.0.1:{port}/", 10))) as frames,
    ):
        first = next(frames)
        eventually(lambda: source.dropped >= 3)
        numbers = [int(frame.source.rpartition("#")[2]) for frame in (first, next(frames))]
    assert numbers[1] - numbers[0] > 1


def test_a_frozen_camera_gives_its_picture_once(good_image):
    with (
        camera(port := free_port(), [good_image], noise=0),
        closing(iter(Camera(f"http://127.0.0.1:{port}/", 1))) as frames,
    ):
        eventually(lambda: next(frames).image is not None)
        assert "no new frame" in next(frames).fault


@pytest.mark.parametrize("clock_error_s", [0, -3600, 3600])
def test_a_file_written_while_nobody_looked_is_not_taken_for_a_later_one(good_image, tmp_path, clock_error_s):
    shutil.copy(good_image, tmp_path / "a.png")
    frames = iter(open_source(str(tmp_path), watch=True))
    next(frames)
    os.utime(shutil.copy(good_image, tmp_path / "b.png"), (time.time() + clock_error_s,) * 2)
    time.sleep(0.05)
    trigger = time.monotonic()
    time.sleep(0.3)
    assert next(frames).taken < trigger


def test_a_stalled_camera_is_an_error(ncedge, bundle):
    status, out, _ = ncedge("run", bundle, f"http://127.0.0.1:{free_port()}/", "--stall", 0.2, "--frames", 2, "--json")
    assert status == 1 and [json.loads(line)["reason"][:12] for line in out.splitlines()] == ["no new frame"] * 2
