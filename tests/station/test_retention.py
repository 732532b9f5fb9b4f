"""How long pictures and rows are kept."""

import sqlite3
import threading
import time
from contextlib import closing
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from ncedge.formats import record
from ncedge.formats.record_search import Search, find_parts
from ncedge.station import archive, retention
from ncedge.station.marks import Marks, Opinion
from tests.station.test_faults import inspect


def test_passes_keep_pictures_under_their_own_quota_and_never_at_the_rejects_cost(running, good_image, bad_image):
    unkept = inspect(running(pass_quota=0), good_image)
    station = running(pass_quota=1)
    reject, passes = inspect(station, bad_image), []
    for _ in range(5):
        passes.append(inspect(station, good_image))
        assert station.archive.picture(passes[-1])
    assert station.archive.picture(passes[-1], overlay=False).read_bytes() == good_image.read_bytes()
    assert [bool(station.archive.picture(part, overlay=False)) for part in (unkept, reject, passes[0])] == [0, 1, 0]


def test_a_part_can_be_marked_as_soon_as_it_has_its_verdict(running, bad_image, monkeypatch):
    slow_disk = threading.Event()
    monkeypatch.setattr(archive, "time", SimpleNamespace(sleep=lambda _: slow_disk.wait(), monotonic=time.monotonic))
    station = running(supervised=False, hang=60)
    part = inspect(station, bad_image)
    threading.Timer(0.1, slow_disk.set).start()
    (filed,) = Marks(station.archive).set(part, Opinion(mark="defect"))
    assert filed.read_bytes() == bad_image.read_bytes()


@pytest.fixture
def days(monkeypatch):
    """A simulation of time: so many days have `passed`, and the machine's clock is `wrong` by so many."""
    days = SimpleNamespace(passed=0, wrong=0)

    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days.passed + days.wrong)

    monkeypatch.setattr(record, "datetime", Clock)
    monkeypatch.setattr(retention, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 86400 * days.passed))
    return days


def kept(station):
    """The numbers that have a row, and those that have a picture, once it has tidied."""
    while station.archive.tidy():
        pass
    parts = find_parts(station.archive.folder, Search(), 9)[::-1]
    pictured = [part.number for part in parts if station.archive.picture(part)]
    assert len(list(station.archive.folder.glob("rejects/*"))) == 2 * len(pictured)
    return [part.number for part in parts], pictured


KEEPING = {"supervised": False, "record_days": 30, "picture_days": 7}


def test_old_rows_and_pictures_go_only_if_a_time_is_set(running, bad_image, days):
    station = running(supervised=False)
    for days.passed in (0, 32, 40):
        inspect(station, bad_image)
        rows, pictures = kept(station)
    assert rows == pictures == [1, 2, 3]
    assert kept(running(**KEEPING)) == ([2, 3], [3])
    for days.passed, pictures in ((43, [3]), (46, [3]), (48, [])):  # stopped for a weekend at a time
        assert kept(running(**KEEPING)) == ([2, 3], pictures)


@pytest.mark.parametrize("wrong", [8, 3650, -20_000])
def test_a_wrong_clock_erases_nothing_and_keeps_nothing_for_ever(running, bad_image, days, wrong):
    station = running(**KEEPING)
    for number, days.wrong in enumerate((0, wrong, 0, wrong), 1):
        station = running(**KEEPING) if number > 2 else station
        inspect(station, bad_image)
        assert kept(station) == ([*range(1, number + 1)],) * 2
    for days.passed, expected in ((1, ([1, 2, 3, 4],) * 2), (9, ([1, 2, 3, 4], [])), (32, ([], []))):
        assert kept(station) == expected


def test_a_record_of_an_older_format_is_aged_by_the_times_that_can_be_believed(running, bad_image, days):
    station = running(supervised=False)
    for days.passed, days.wrong in ((0, 0), (0, 3650), (3, 0), (6, 0), (9, 0)):
        inspect(station, bad_image)
    with closing(sqlite3.connect(station.archive.folder / "record.sqlite")) as database:
        assert not database.execute("SELECT * FROM ages").fetchall()
    assert kept(running(supervised=False, record_days=5)) == ([4, 5],) * 2
