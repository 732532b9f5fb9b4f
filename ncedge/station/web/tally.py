"""Each product's parts since some moment, counted from the record."""

import sqlite3
import threading
from collections import Counter, defaultdict, deque
from typing import Any

from ncedge.formats.record import reading
from ncedge.formats.record_schema import MARKED_DEFECT
from ncedge.station.archive import Archive

_TREND = 100  # parts
_DOUBTED = ("reject", "review")
_PARTS = "FROM verdicts WHERE number > ? AND +time >= ? AND kind = 'part'"


class Tally:
    """Reads each unmarked row once, so that asking again costs little."""

    def __init__(self, archive: Archive, since: str) -> None:
        self._archive, self._since, self._lock = archive, since, threading.Lock()
        self._verdicts = defaultdict[str, Counter[str]](Counter)
        self._defects = defaultdict[str, Counter[str | None]](Counter)  # as the model named them
        self._trend = defaultdict[str, deque[tuple[str, float | None]]](lambda: deque(maxlen=_TREND))
        self._read_up_to = archive.record.last_number
        with reading(archive.folder) as database:  # + keeps SQLite to the index that suits each query
            (first,) = database.execute("SELECT min(+number) FROM verdicts WHERE time >= ?", (since,)).fetchone()
        self._before = self._read_up_to = first - 1 if first else self._read_up_to

    def by_product(self) -> dict[str, dict[str, Any]]:
        """The counts of verdicts and of kinds of defect, and the latest parts' verdicts and scores."""
        query = f"SELECT number, bundle, verdict, score, defect {_PARTS} ORDER BY number"
        with self._lock, reading(self._archive.folder) as database:
            for number, product, verdict, score, defect in database.execute(query, (self._read_up_to, self._since)):
                self._verdicts[product][verdict] += 1
                self._defects[product][defect] += verdict in _DOUBTED
                self._trend[product].append((verdict, score))
                self._read_up_to = number
            defects = self._as_marked(database)
            return {
                product: {
                    "verdicts": dict(verdicts),
                    "defects": _by_frequency(defects[product]),
                    "trend": list(self._trend[product]),
                }
                for product, verdicts in self._verdicts.items()
            }

    def _as_marked(self, database: sqlite3.Connection) -> dict[str, Counter[str | None]]:
        """An operator has seen the part itself, so a mark overrules the model. It can change at any time."""
        defects = {product: counts.copy() for product, counts in self._defects.items()}
        query = f"SELECT bundle, verdict, defect, {MARKED_DEFECT} {_PARTS} AND number <= ? AND mark = ?"
        for mark in ("good", "defect"):
            rows = database.execute(query, (self._before, self._since, self._read_up_to, mark))
            for product, verdict, defect, name in rows:
                defects[product][defect] -= verdict in _DOUBTED
                defects[product][name or defect] += mark == "defect"
        return defects


def _by_frequency(counts: Counter[str | None]) -> list[tuple[str | None, int]]:
    """Names that differ only in case are one. The defects with no name come last."""
    spellings, merged = dict[str, str](), Counter[str | None]()
    for name, count in counts.items():
        merged[name and spellings.setdefault(name.casefold(), name)] += count
    return sorted((+merged).most_common(), key=lambda each: each[0] is None)
