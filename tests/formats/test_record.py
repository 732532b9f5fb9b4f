"""The station's record on disk."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from ncedge.errors import NcedgeError
from ncedge.formats import record
from ncedge.formats.record import Record, RecordedPart, RecordedView
from ncedge.formats.record_search import Search, find_part, find_parts

FORMAT_1 = Path(__file__).parents[1] / "releases/format-1"


def part(day=1, verdict="pass", **about):
    result = {"source": "a\udcff.png", "product": "plate", "verdict": verdict, "score": 0.5, "reason": "seen"}
    views = (
        RecordedView("top", "c1", "m1", 2.0, result),
        RecordedView("side", "c2", "m2", 3.0, result | {"score": 0.1}),
    )
    time = record.timestamp(datetime(2026, 3, day, 12, tzinfo=timezone.utc))
    return RecordedPart(**{"time": time, "bundle": "lid", "result": result, "views": views} | about)


@pytest.fixture
def opened(tmp_path):
    with closing(Record(tmp_path)) as writer:
        yield writer


def test_a_part_comes_back_as_it_went_in_and_its_mark_can_be_undone(opened, tmp_path):
    added = opened.add(part(serial="007", trigger=5))
    assert find_part(tmp_path, 1) == added and added.worst.name == "top"
    assert opened.mark(1, "good") and not opened.mark(2, "good")
    assert (marked := find_part(tmp_path, 1)).mark == "good" and marked.marked
    assert opened.mark(1, None) and find_part(tmp_path, 1) == added


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("--serial 007", [1, 3]),
        ("--serial 7", [2]),
        ("--serial-contains 07", [1, 3]),
        ("--verdict reject --verdict error", [2, 3]),
        ("--product lid", [1, 2]),
        ("--product plate --since 2026-03-02T12:00Z", [2, 3]),
        ("--until 2026-03-02T14:00+02:00", [1]),
    ],
)
def test_the_command_searches(ncedge, opened, tmp_path, options, numbers):
    for each in (part(1, serial="007"), part(2, "reject", serial="7"), part(3, "error", serial="007", bundle="cap")):
        opened.add(each)
    lines = ncedge("record", tmp_path, *options.split())[1].splitlines()
    assert [int(line.split(",")[0]) for line in lines[1:]] == numbers and "0.50; side" in lines[1]
    lines = ncedge("record", tmp_path, *options.split(), "--json")[1].splitlines()
    assert [json.loads(line)["number"] for line in lines] == numbers


@pytest.mark.parametrize("option", ["--since 01/02/2026", "--until 2026", "--verdict ok"])
def test_a_search_that_cannot_be_understood_is_refused(ncedge, opened, tmp_path, option):
    status, out, err = ncedge("record", tmp_path, *option.split())
    assert (status, out) == (2, "") and all(word in err for word in option.split())


def test_a_commit_waits_for_the_disk(opened):
    assert opened._database.execute("PRAGMA synchronous").fetchone()[0] == 2  # FULL


def fill(record, rows):
    record._database.execute("PRAGMA synchronous = OFF")
    for _ in range(rows):
        record.add(part())


def test_a_damaged_page_gives_an_error_and_no_rows(ncedge, tmp_path):
    with closing(Record(tmp_path)) as writer:
        fill(writer, 2500)
    assert len(ncedge("record", tmp_path)[1].splitlines()) == 2501
    data = bytearray((path := tmp_path / "record.sqlite").read_bytes())
    page = data.index(b'"product"', len(data) * 3 // 4) // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    path.write_bytes(data)
    assert ncedge("record", tmp_path) == (1, "", f"error: {path}: database disk image is malformed\n")


def test_the_oldest_rows_make_room_and_numbers_go_on(opened, tmp_path):
    fill(opened, 3000)
    while opened.prune(0, 500_000):
        pass
    kept = find_parts(tmp_path, Search(), 3000)
    assert 300 < len(kept) < 1500 and [each.number for each in kept] == list(range(3000, 3000 - len(kept), -1))
    while opened.prune(3000, None):
        pass
    with closing(Record(tmp_path)) as again:
        assert again.add(part()).number == 3001 and not again.missing


def cells(folder):
    with closing(sqlite3.connect(folder / "record.sqlite")) as database:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        return version, [row[:10] for row in database.execute("SELECT * FROM verdicts")]


def test_format_1_is_read_as_it_is_and_migrates_whole(ncedge, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "station", tmp_path / "station")
    printed, parts = ncedge("record", folder)[1], find_parts(folder, Search(), 9)
    version, stored = cells(folder)
    assert (version, Counter(each.verdict for each in parts)) == (1, {"pass": 2, "reject": 3, "error": 1})
    with closing(Record(folder)) as writer:
        assert cells(folder) == (4, stored)
        assert (ncedge("record", folder)[1], find_parts(folder, Search(), 9)) == (printed, parts)
        assert writer.add(part()).number == 7


def test_a_migration_that_fails_changes_nothing(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "station", tmp_path / "station")
    with closing(sqlite3.connect(folder / "record.sqlite")) as database:
        database.execute("CREATE INDEX by_mark ON verdicts (score)")
        with pytest.raises(NcedgeError, match="by_mark"):
            Record(folder)
        assert len(database.execute("SELECT * FROM verdicts").fetchone()) == 10 and cells(folder)[0] == 1


@pytest.mark.parametrize(("free", "cause"), [(0, "the disk is full"), (10**9, "disk I/O error")])
def test_a_failure_names_the_file_and_its_cause(ncedge, tmp_path, monkeypatch, free, cause):
    def failing(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    record.Record(tmp_path).close()
    monkeypatch.setattr(sqlite3, "connect", failing)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert ncedge("record", tmp_path)[::2] == (1, f"error: {tmp_path / 'record.sqlite'}: {cause}\n")
