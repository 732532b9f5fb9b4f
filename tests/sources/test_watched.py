"""Watched folders, both on a local disk and listed as a network share is."""

import mmap
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue

import cv2
import pytest

from ncedge.imaging.decoding import encode_image
from ncedge.sources import shared_folder, watched, writers
from ncedge.sources.base import UNKNOWN
from ncedge.sources.files import Files
from ncedge.sources.watched import WatchedFolder
from tests.drawn import draw_part
from tests.peers import eventually


@pytest.fixture
def share(monkeypatch):
    """Makes every folder count as a share, while the list that it gives is not empty."""
    mounted = [True]
    for module in (shared_folder, watched):
        monkeypatch.setattr(module, "needs_listing", lambda _: bool(mounted))
    return mounted


@pytest.fixture(params=["local", "share"])
def either(request):
    return request.param == "share" and request.getfixturevalue("share")


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def watch(inbox):
    """Starts watching, and gives the source and a queue of its frames."""
    with ThreadPoolExecutor() as pool, ExitStack() as stack:

        def start(stall_s=30, existing=False):
            source, frames = stack.enter_context(closing(WatchedFolder(inbox, stall_s, existing))), SimpleQueue()
            pool.submit(lambda: [frames.put(frame) for frame in source])
            return source, frames

        yield start


def trigger(source):
    """Returns once the folder has been looked at since."""
    moment = time.monotonic()
    source.request(moment + 30)
    eventually(lambda: source._arrivals._looked >= moment)
    return moment


def test_a_watched_file_is_read_once_it_is_complete(either, watch, inbox, good_image):
    (_, frames), data = watch(stall_s=1.5), good_image.read_bytes()
    (inbox / "a.png").write_bytes(data[:5000])
    time.sleep(0.3)
    assert frames.empty()
    (inbox / "a.png").write_bytes(data)
    (inbox / "b.png").write_bytes(data[:5000])  # never finished
    assert frames.get(timeout=30).data() == data
    assert (frame := frames.get(timeout=30)).source.endswith("b.png") and "truncated" in frame.fault


@pytest.mark.parametrize("clock_error_s", [0, -3600, 3600])
def test_a_files_age_does_not_depend_on_the_file_servers_clock(either, watch, inbox, good_image, clock_error_s):
    def write(name):
        with source._arrivals.lock:
            shutil.copy(good_image, inbox / name)
            for path in (inbox / name, inbox):
                os.utime(path, (time.time() + clock_error_s,) * 2)

    source, frames = watch()
    write("before.png")
    moment = trigger(source)
    assert frames.get(timeout=30).taken < moment
    write("after.png")
    assert frames.get(timeout=30).taken >= moment


def test_an_old_file_or_one_with_a_temporary_name_keeps_its_age(either, watch, inbox, good_image, tmp_path):
    source, frames = watch()
    os.utime(shutil.copy(good_image, tmp_path / "old.png"), (time.time() - 60,) * 2)
    (inbox / "slow.tmp").touch()
    moment = trigger(source)
    (inbox / "slow.tmp").write_bytes(good_image.read_bytes())
    for path in (inbox / "slow.tmp", tmp_path / "old.png"):
        path.rename(inbox / f"{path.stem}.png")
        assert frames.get(timeout=30).taken < moment


def test_subfolders_may_come_and_go(either, watch, inbox, good_image):
    for day in range(30):
        (inbox / f"old/{day}").mkdir(parents=True)
        (inbox / f"old/{day}/a.png").touch()
    source, frames = watch()
    shutil.rmtree(inbox / "old")
    moment = trigger(source)
    (inbox / "today/08").mkdir(parents=True)
    shutil.copy(good_image, inbox / "today/08/a.png")
    assert (frame := frames.get(timeout=30)).image is not None and frame.taken >= moment


def test_each_version_of_one_name_is_inspected_or_counted_as_dropped(watch, inbox, good_image):
    source, frames = watch()
    for pause in [0.15] * 5 + [0] * 5:
        shutil.copy(good_image, inbox / "a.png")
        time.sleep(pause)
    eventually(lambda: frames.qsize() + source.dropped == 10)
    assert frames.get().image is not None


def test_a_local_folder_is_not_listed_again_whatever_it_holds(watch, inbox, good_image, monkeypatch):
    source, frames = watch()
    monkeypatch.setattr(os, "scandir", None)
    moment = trigger(source)
    shutil.copy(good_image, inbox / "a.png")
    assert frames.get(timeout=30).taken >= moment


def test_a_share_that_is_unmounted_is_an_outage_and_its_old_files_stay_unread(share, watch, inbox, good_image):
    shutil.copy(good_image, inbox / "old.png")
    source, frames = watch()
    share.clear()
    assert (frame := frames.get(timeout=30)).outage and "not mounted" in frame.fault
    shutil.copy(good_image, inbox / "meanwhile.png")
    moment = time.monotonic()
    share.append(True)
    assert frames.get(timeout=30).is_sign_of_life
    assert (frame := frames.get(timeout=30)).source.endswith("meanwhile.png") and frame.taken < moment
    trigger(source)
    assert frames.empty()


def test_an_uncompressed_file_that_is_rewritten_on_a_share_is_a_fault(share, watch, inbox, good_image):
    cv2.imwrite(str(inbox / "a.bmp"), cv2.imread(str(good_image)))
    _, frames = watch(stall_s=0.3)
    time.sleep(0.02)
    with (inbox / "a.bmp").open("r+b") as file:
        file.write(b"BM")
    eventually(lambda: "rewritten in place" in str(frames.get(timeout=30).fault))


def test_run_watches_the_files_that_are_there_too(ncedge, bundle, inbox, good_image, bad_image):
    for name, image in (("a.png", good_image), ("b.png", bad_image)):
        shutil.copy(image, inbox / name)
    lines = ncedge("run", bundle, inbox, "--watch", "--frames", 2, "--backend", "cpu")[1].splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["pass", "reject"]


def test_previews_and_bins_are_not_frames(either, watch, inbox, good_image):
    (inbox / "#recycle").mkdir()
    _, frames = watch()
    for name in ("#recycle/old.png", "@eaDir/a.png/preview.png", "day/$RECYCLE.BIN/old.png", "day/a.png", "day/b.png"):
        (inbox / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(good_image, inbox / name)
        if name.endswith(("a.png", "b.png")):
            assert frames.get(timeout=30).source == str(inbox / name)
    assert frames.empty()


def write_at(path, start, data):
    """As a server does that opens the file anew for each block."""
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


def settled(source, path):
    """Returns once the file has been read and found wanting."""
    eventually(lambda: (arrival := source._arrivals.images.get(path)) and arrival.flaw)


@pytest.mark.parametrize(
    ("suffix", "earlier"),
    [(".bmp", None), (".pgm", None), (".bmp", "read"), (".bmp", "there"), (".tif", "read"), (".jpg", "read")],
)
def test_a_file_that_is_filled_block_by_block_is_read_once_and_whole(watch, inbox, suffix, earlier):
    options = {".tif": [cv2.IMWRITE_TIFF_COMPRESSION, 1], ".jpg": [cv2.IMWRITE_JPEG_QUALITY, 100]}.get(suffix, [])
    pictures = [cv2.resize(draw_part(seed), (512, 384))[..., 0] for seed in range(2)]
    old, new = sorted((cv2.imencode(suffix, each, options)[1].tobytes() for each in pictures), key=len)
    path, cuts = inbox / f"part{suffix}", [len(new) // 2, len(new) * (97 if suffix == ".jpg" else 99) // 100]
    if earlier == "there":
        path.write_bytes(old)
    source, frames = watch()
    if earlier == "read":
        path.write_bytes(old)
        assert frames.get(timeout=30).data() == old
    elif not earlier:
        path.write_bytes(bytes(len(new)))
    for cut in cuts:
        write_at(path, 0, new[:cut])
        source._arrivals.hurry()
        settled(source, path)
    moment = trigger(source)
    write_at(path, cuts[-1], new[cuts[-1] :])
    assert (frame := frames.get(timeout=30)).data() == new and frame.taken < moment


def test_a_file_that_comes_while_its_writer_has_it_open_waits_for_the_writer(watch, inbox, tmp_path):
    (tmp_path / "a.bmp").write_bytes(encode_image(draw_part(0), ".bmp"))
    (source, frames), new = watch(), encode_image(draw_part(1), ".bmp")
    with (tmp_path / "a.bmp").open("r+b", buffering=0) as file:
        file.write(new[:9000])
        assert [frame.fault for frame in Files(tmp_path / "a.bmp")] == ["the file is still being written"]
        (tmp_path / "a.bmp").rename(inbox / "a.bmp")
        moment = trigger(source)
        eventually(lambda: source._looked > moment + 0.05)
        file.write(new[9000:])
    assert frames.get(timeout=30).data() == new


@pytest.mark.parametrize("stays_open", [False, True])
def test_a_file_that_is_rewritten_through_a_memory_map_is_inspected_or_a_fault(watch, inbox, stays_open):
    (path := inbox / "a.bmp").write_bytes(encode_image(draw_part(0), ".bmp"))
    os.utime(path, (time.time() - 1,) * 2)
    new = encode_image(draw_part(1), ".bmp")
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        _, frames = watch(stall_s=0.3 if stays_open else 30)
        mapped[:] = new
        assert not stays_open or "never finished" in frames.get(timeout=30).fault
    assert (frame := frames.get(timeout=30)).data() == new and frame.taken == UNKNOWN


def test_a_file_that_is_only_touched_is_not_inspected_again(watch, inbox, good_image):
    source, frames = watch()
    shutil.copy(good_image, inbox / "a.png")
    frames.get(timeout=30)
    write_at(inbox / "a.png", 0, b"")
    os.utime(inbox / "a.png", (1e9, 1e9))
    eventually(lambda: source._contents[inbox / "a.png"].version[2] == 10**18)
    shutil.copy(good_image, inbox / "b.png")
    assert frames.get(timeout=30).source.endswith("b.png")


def test_a_share_that_is_mounted_after_the_start_is_listed(watch, inbox, good_image, tmp_path, monkeypatch):
    """A simulated mount: the table names one within the folder, and Linux tells of no change."""
    monkeypatch.setattr(writers, "_MOUNTS", table := tmp_path / "mountinfo")
    monkeypatch.setattr("inotify_simple.INotify.read", lambda *_, **__: time.sleep(0.01) or [])
    table.write_text(f"1 0 0:0 / {tmp_path}/inbox2 rw - cifs //nas/other rw\n")
    source, frames = watch()
    (inbox / "line 1").mkdir()
    shutil.copy(good_image, inbox / "line 1/old.png")
    assert not isinstance(source._arrivals, shared_folder.SharedArrivals)
    table.write_text(f"1 0 0:0 / {inbox}/line\\0401 rw - cifs //nas/line rw\n")
    eventually(lambda: hasattr(source._arrivals, "_files"))
    moment = trigger(source)
    shutil.copy(good_image, inbox / "line 1/new.png")
    assert (frame := frames.get(timeout=30)).source.endswith("new.png") and frame.taken >= moment
