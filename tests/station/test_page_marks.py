"""The record and the folders agree about a mark, whatever fails."""

import threading
import time

import pytest

from ncedge import NcedgeError
from ncedge.formats.record_search import find_part
from ncedge.imaging.decoding import read_image
from ncedge.sources.base import Frame
from ncedge.station.filed import mark_used, stored_images, unused_marks
from ncedge.station.marks import CannotMark, Marks, Opinion
from ncedge.station.parts import Evidence

GOOD, DEFECT = Opinion(mark="good"), Opinion(mark="defect")


@pytest.fixture
def station(running):
    return running(supervised=False)


def judged(station, image):
    return station.upload("camera", Frame(image.name, image), Evidence(time.monotonic())).part


def test_a_mark_that_cannot_be_recorded_files_nothing(station, bad_image, monkeypatch):
    part, marks = judged(station, bad_image), Marks(station.archive)
    (defect,) = marks.set(part, DEFECT)

    def full(*_):
        raise NcedgeError("the disk is full")

    monkeypatch.setattr(station.archive.record, "mark", full)
    for mark in (GOOD, DEFECT, Opinion(mark="defect", places=[(1, 2)]), None):
        with pytest.raises(NcedgeError, match="full"):
            marks.set(part, mark)
    assert list(station.archive.folder.glob("[fd]*/*/*")) == [defect]


def test_a_mark_can_be_changed_after_the_quota_took_the_picture(station, bad_image):
    part, marks = judged(station, bad_image), Marks(station.archive)
    (good,) = marks.set(part, GOOD)
    station.archive.picture(part, overlay=False).unlink()
    assert marks.set(part, GOOD) == [good]
    (defect,) = marks.set(part, DEFECT)
    assert defect.read_bytes() == bad_image.read_bytes() and not good.exists()
    assert find_part(station.archive.folder, part.number).mark == "defect"


def test_an_escape_is_recorded_even_when_its_picture_has_gone(station, good_image):
    part, marks = judged(station, good_image), Marks(station.archive)
    with pytest.raises(CannotMark, match="only be marked as a defect"):
        marks.set(part, GOOD)
    station.archive.picture(part, overlay=False).unlink()
    assert marks.set(part, DEFECT) == [] and find_part(station.archive.folder, part.number).mark == "defect"


@pytest.mark.parametrize(("pass_quota", "kept"), [(None, False), (10, True)])
def test_passing_frames_of_a_camera_with_no_trigger_are_kept_only_if_asked(running, good_image, pass_quota, kept):
    station = running(supervised=False, pass_quota=pass_quota)
    part = station.upload("camera", Frame("film", read_image(good_image)), Evidence(time.monotonic())).part
    assert (part.verdict, bool(station.archive.picture(part))) == ("pass", kept)


def test_a_slow_disk_loses_pictures_of_passes_and_none_of_a_reject(station, good_image, bad_image):
    station.archive._storer.submit((slow_disk := threading.Event()).wait)
    parts = [judged(station, image) for image in [good_image] * 16 + [bad_image]]
    faults = station.faults.by_kind()
    slow_disk.set()
    assert not faults and [bool(station.archive.picture(part)) for part in parts] == [1] * 4 + [0] * 12 + [1]


def test_an_update_finds_the_marks_and_the_stored_parts_and_a_changed_mark_comes_again(station, good_image, bad_image):
    parts = [judged(station, image) for image in (bad_image, good_image, bad_image, good_image)]
    marks, data = Marks(station.archive), station.archive.folder
    marks.set(parts[0], Opinion(mark="good", places=[(5, 6)]))
    marks.set(parts[3], Opinion(mark="defect", defect="dent"))
    stored = [(part.number, path.read_bytes()) for part, path in stored_images(data, "bundle", "camera", 1)]
    assert stored == [(4, good_image.read_bytes()), (3, bad_image.read_bytes())]
    assert not stored_images(data, "other", "camera", 9)
    found = unused_marks(data)
    assert [(each.number, each.mark, each.defect) for each in found] == [(1, "good", None), (4, "defect", "dent")]
    mark_used(data, found)
    assert not unused_marks(data)
    marks.set(parts[0], DEFECT)
    assert [(each.number, each.mark) for each in unused_marks(data)] == [(1, "defect")]
