"""Each product's parts since some moment, counted from the record."""

import threading
from collections import Counter, defaultdict, deque
from typing import Any

from ncedge.formats.record import reading
from ncedge.station.archive import Archive

_TREND = 100  # parts


class Tally:
    """Reads each row once, so that asking again costs little."""

    def __init__(self, archive: Archive, since: str) -> None:
        self._archive, self._since, self._lock = archive, since, threading.Lock()
        self._verdicts = defaultdict[str, Counter[str]](Counter)
        self._trend = defaultdict[str, deque[tuple[str, float | None]]](lambda: deque(maxlen=_TREND))
        self._read_up_to = archive.record.last_number
        with reading(archive.folder) as database:  # + keeps SQLite to the index that suits each query
            (first,) = database.execute("SELECT min(+number) FROM verdicts WHERE time >= ?", (since,)).fetchone()
        if first:
            self._read_up_to = first - 1

    def by_product(self) -> dict[str, dict[str, Any]]:
        """The counts of verdicts, and the latest parts' verdicts and scores."""
        query = "SELECT number, bundle, verdict, score FROM verdicts WHERE number > ? AND +time >= ? AND kind = 'part'"
        with self._lock, reading(self._archive.folder) as database:
            for number, product, verdict, score in database.execute(
                f"{query} ORDER BY number", (self._read_up_to, self._since)
            ):
                self._verdicts[product][verdict] += 1
                self._trend[product].append((verdict, score))
                self._read_up_to = number
            return {
                product: {"verdicts": dict(verdicts), "trend": list(self._trend[product])}
                for product, verdicts in self._verdicts.items()
            }
