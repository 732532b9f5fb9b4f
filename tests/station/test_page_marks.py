"""The record and the folders agree about a mark, whatever fails."""

import time

import pytest

from ncedge import NcedgeError
from ncedge.formats.record_search import find_part
from ncedge.sources.base import Frame
from ncedge.station.marks import CannotMark, Marks
from ncedge.station.parts import Evidence
from tests.peers import eventually


@pytest.fixture
def station(running):
    return running(supervised=False)


def judged(station, image):
    return station.upload("camera", Frame(image.name, image), Evidence(time.monotonic())).part


def test_a_mark_that_cannot_be_recorded_files_nothing(station, bad_image, monkeypatch):
    part, marks = judged(station, bad_image), Marks(station.archive)
    eventually(lambda: station.archive.picture(part))
    (defect,) = marks.set(part, "defect")

    def full(*_):
        raise NcedgeError("the disk is full")

    monkeypatch.setattr(station.archive.record, "mark", full)
    for mark in ("good", "defect", None):
        with pytest.raises(NcedgeError, match="full"):
            marks.set(part, mark)
    assert defect.exists() and not list(station.archive.folder.glob("false-rejects/*/*"))


def test_a_mark_can_be_changed_after_the_quota_took_the_picture(station, bad_image):
    part, marks = judged(station, bad_image), Marks(station.archive)
    eventually(lambda: station.archive.picture(part))
    (good,) = marks.set(part, "good")
    station.archive.picture(part, overlay=False).unlink()
    assert marks.set(part, "good") == [good]
    (defect,) = marks.set(part, "defect")
    assert defect.read_bytes() == bad_image.read_bytes() and not good.exists()
    assert find_part(station.archive.folder, part.number).mark == "defect"


def test_a_pass_cannot_be_marked(station, good_image):
    with pytest.raises(CannotMark, match="only a part that was rejected"):
        Marks(station.archive).set(judged(station, good_image), "good")
