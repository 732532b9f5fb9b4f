"""Stations' data folders of each record format, with what `ncedge record` printed for them. Never write them again.

`record-3` is of a station that was killed while the trigger of SN4 was open.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from ncedge.formats.record_search import Search, find_part, find_parts
from ncedge.station.archive import Archive
from ncedge.station.faults import Faults
from ncedge.station.settings import Settings
from tests.releases.test_stored_formats import holds


def copy_of(name, tmp_path):
    return shutil.copytree(Path(__file__).with_name(name), tmp_path / name)


def opened(release):
    return closing(Archive(Settings(data=release / "station"), Faults()))


@pytest.mark.parametrize("name", ["format-2", "record-3"])
def test_a_record_is_the_same_before_and_after_a_station_has_opened_it(ncedge, tmp_path, name):
    release = copy_of(name, tmp_path)
    parts = [json.loads(line) for line in (release / "parts.jsonl").read_text().splitlines()]
    rows = (release / "record.csv").read_text("utf-8").splitlines()
    for _ in range(2):
        printed = ncedge("record", release / "station", "--json")[1].splitlines()
        assert holds([json.loads(line) for line in printed[: len(parts)]], parts)
        printed = ncedge("record", release / "station")[1].splitlines()
        assert all(line.startswith(row) for line, row in zip(printed[: len(rows)], rows, strict=True))
        assert not find_parts(release / "station", Search(defect="dent"), 9)
        with opened(release):
            pass


def test_format_2_keeps_its_pictures_and_gains_no_row(tmp_path):
    with opened(copy_of("format-2", tmp_path)) as archive:
        assert archive.picture(find_part(archive.folder, 2), overlay=False).name == "0000000002.side.png"
        assert len(find_parts(archive.folder, Search(), 9)) == 4


def test_format_3_keeps_its_open_part_and_its_age(tmp_path):
    with opened(copy_of("record-3", tmp_path)) as archive:
        parts = find_parts(archive.folder, Search(serial_contains="sn"), 9)
        assert [(part.serial, part.verdict) for part in parts] == [
            ("SN4", "error"),
            ("SN3", "error"),
            ("SN2", "reject"),
            ("SN1", "pass"),
        ]
        assert archive.record.last_age().number == 3
