"""Searching a long record: the right rows, and little work to find them."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone
from itertools import combinations

import pytest

from ncedge.formats.record import Record, timestamp
from ncedge.formats.record_search import Search, blocks, find_parts
from tests.formats.test_record import part

ROWS = 6000
START = datetime(2026, 3, 1, tzinfo=timezone.utc)
FILTERS = [
    ("serial", "SN03001", lambda row, value: row["serial"] == value),
    ("serial_contains", "n0300", lambda row, value: value in (row["serial"] or "").lower()),
    ("serial_contains", "_%", lambda row, value: value in (row["serial"] or "")),
    ("since", timestamp(START + timedelta(minutes=3500)), lambda row, value: row["time"] >= value),
    ("until", timestamp(START + timedelta(minutes=700)), lambda row, value: row["time"] < value),
    ("product", "lid-1", lambda row, value: value in (row["bundle"], row["product"])),
    ("verdict", ["reject", "error"], lambda row, value: row["verdict"] in value),
    ("kind", "fault", lambda row, value: row["kind"] == value),
    ("mark", "good", lambda row, value: row["mark"] == value),
    ("defect", "dent", lambda row, value: value in f"{row['defect']} {row['pointed']}".lower()),
    ("after", 1100, lambda row, value: row["number"] > value),
    ("before", 3333, lambda row, value: row["number"] < value),
]


@pytest.fixture(scope="module")
def long_record(tmp_path_factory):
    """Its clock was set back by days near the end, some of its numbers were lost, and its oldest rows are gone."""
    folder, rng, same = tmp_path_factory.mktemp("record"), random.Random(0), part().to_row()
    rows = [
        same
        | {
            "number": number,
            "time": timestamp(START + timedelta(minutes=number % 5000)),
            "serial": rng.choices([f"SN{number:05}", None, "a_%b", "a\0b"], [96, 2, 1, 1])[0],
            "bundle": f"lid-{number // 2000}",
            "verdict": rng.choices(["pass", "reject", "error"], [98, 1, 1])[0],
            "kind": rng.choices(["part", "fault"], [99, 1])[0],
            "mark": rng.choices([None, "good"], [99, 1])[0],
            "defect": rng.choices([None, "scratch", "Dent"], [700, 299, 1])[0],
            "pointed": rng.choices([None, json.dumps({"defect": "DENT"})], [999, 1])[0],
        }
        for number in range(1, ROWS)
        if not 1000 < number < 1300
    ]
    with closing(Record(folder)) as record, closing(sqlite3.connect(folder / "record.sqlite")) as database:
        names = ", ".join(f'"{name}"' for name in rows[0])
        with database:
            query = f"INSERT INTO verdicts ({names}) VALUES ({', '.join('?' * len(rows[0]))})"
            database.executemany(query, [tuple(row.values()) for row in rows])
        while record.prune(300, None):
            pass
    return folder, rows[300:]


def test_every_pair_of_filters_finds_what_reading_each_row_finds(long_record):
    folder, rows = long_record
    for filters in [(), *combinations(FILTERS, 1), *combinations(FILTERS, 2)]:
        if len(asked := {name: value for name, value, _ in filters}) == len(filters):
            expected = [row["number"] for row in rows if all(holds(row, value) for _, value, holds in filters)]
            assert [row["number"] for block in blocks(folder, Search(**asked)) for row in block] == expected, asked
            assert [found.number for found in find_parts(folder, Search(**asked), 30)] == expected[::-1][:30], asked


@pytest.mark.parametrize(
    "asked",
    [
        {"product": "cap"},
        {"mark": "defect"},
        {"serial": "SN"},
        {"serial_contains": "SN9"},
        {"verdict": ["review"]},
        {"defect": "burr"},
        {"defect": "scratch", "product": "cap"},
        {"defect": "scratch", "serial_contains": "SN9"},
        {"until": "2020-01-01"},
        {"product": "lid-0", "since": timestamp(START + timedelta(minutes=2500)), "verdict": ["pass"]},
    ],
    ids=str,
)
def test_a_search_that_finds_nothing_does_not_read_the_rows(long_record, monkeypatch, asked):
    steps = []

    def counting(*arguments, connect=sqlite3.connect, **options):
        (database := connect(*arguments, **options)).set_progress_handler(lambda: steps.append(1), 1)
        return database

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert find_parts(long_record[0], Search(**asked), 100) == []
    assert len(steps) < ROWS / 2  # reading a row takes three of SQLite's steps or more
