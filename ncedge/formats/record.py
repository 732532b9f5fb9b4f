"""A station's record: every verdict, in SQLite. docs/record.md describes the table."""

import json
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ncedge.errors import NcedgeError
from ncedge.formats.record_schema import FORMAT, migrate, view_as_current

DATABASE = "record.sqlite"
ONLY_VIEW = "camera"  # the name of the view where no station file gives one

Kind = Literal["part", "fault", "master"]
Mark = Literal["good", "defect"]

_FULL_BYTES = 1 << 16  # free
_BATCH = 200  # rows deleted at a time, so that no verdict waits long


class RecordLost(NcedgeError):
    """The file was deleted or replaced while it was open."""


class Age(NamedTuple):
    """The number that the record had reached after so many seconds of its life."""

    seconds: int
    number: int
    time: str  # what the machine's clock said then


@dataclass(frozen=True)
class RecordedView:
    """What one camera saw of a part."""

    name: str
    checksum: str  # of the bundle
    model: str | None  # the checksum of the model that the bundle came from
    limit: float | None  # what the fused branches were divided by to give the score
    result: dict[str, Any]  # as `run --json` prints it


@dataclass(frozen=True, kw_only=True)
class RecordedPart:
    number: int | None = None  # None if it is not in the record
    time: str  # as `timestamp` gives it
    bundle: str  # the name under which its product is selected
    serial: str | None = None
    trigger: int | None = None
    kind: Kind = "part"  # a `fault` is news of the station, and a `master` is a part that tested it
    mark: Mark | None = None  # an operator's opinion, which never changes the verdict
    marked: str | None = None  # when
    pointed: dict[str, Any] | None = None  # the `view`, the `defect` and the `places` that came with the mark
    result: dict[str, Any]  # of the worst view, unless a fault overruled it
    views: tuple[RecordedView, ...]

    @property
    def verdict(self) -> str:
        return self.result["verdict"]

    @property
    def worst(self) -> RecordedView:
        """The view that decided."""
        return max(self.views, key=lambda view: severity(view.result))

    def to_dict(self) -> dict[str, Any]:
        about = {name: value for name, value in vars(self).items() if name not in ("result", "views")}
        lacking: dict[str, Any] = {"defect": None, "pieces": []}  # in the results of earlier releases
        return about | lacking | self.result | {"views": [vars(view) for view in self.views]}

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> "RecordedPart":
        result = json.loads(row["result"])
        only = [{"name": ONLY_VIEW, "checksum": row["checksum"], "model": None, "limit": None}]
        views = json.loads(row["views"]) if row["views"] else only
        about = {
            name: row[name] for name in ("number", "time", "bundle", "serial", "trigger", "kind", "mark", "marked")
        }
        about["pointed"] = json.loads(row["pointed"] or "null")
        return cls(**about, result=result, views=tuple(RecordedView(**{"result": result} | view) for view in views))

    def to_row(self) -> dict[str, Any]:
        # A view's result is left out where it is the part's.
        views = [{key: value for key, value in vars(view).items() if value != self.result} for view in self.views]
        row = {
            **{name: getattr(self, name) for name in ("time", "bundle", "serial", "trigger", "kind")},
            **{name: getattr(self.worst, name) for name in ("checksum", "model", "limit")},
            **{name: self.result[name] for name in ("product", "verdict", "score", "reason")},
            "source": self.result["source"] or "",
            "defect": self.result.get("defect"),
            "result": json.dumps(self.result),
            "views": json.dumps(views),
        }
        return {  # a file's name need not be valid text
            name: value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
            for name, value in row.items()
        }


def severity(result: dict[str, Any]) -> tuple[int, float]:
    return ("pass", "review", "reject", "error").index(result["verdict"]), result["score"] or 0


def timestamp(moment: datetime | None = None) -> str:
    """A moment, by default the present, in UTC and ISO 8601. Such texts sort by time."""
    return (moment or datetime.now(timezone.utc)).astimezone(timezone.utc).isoformat(timespec="milliseconds")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """SQLite names no file, and calls a full disk an I/O error."""
    try:
        yield
    except sqlite3.Error as error:
        full = path.parent.is_dir() and shutil.disk_usage(path.parent).free < _FULL_BYTES
        raise NcedgeError(f"{path}: {'the disk is full' if full else error}") from None


def _connect(path: Path) -> tuple[sqlite3.Connection, int]:
    """A connection, for one caller at a time from any thread, and the file's format."""
    database = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    found = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise NcedgeError(f"{path} has format {found}, but this release reads up to {FORMAT}; upgrade ncedge")
    return database, found


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """The record in today's format. An older file is left as it is, since an older station may be adding to it."""
    if not (path := folder / DATABASE).is_file():
        raise NcedgeError(f"{folder} holds no {DATABASE}")
    with naming(path):
        database, found = _connect(path)
        try:
            view_as_current(database, found)
            yield database
        finally:
            database.close()


class Record:
    """Writes the record, which it creates or migrates. Safe to call from several threads."""

    def __init__(self, folder: Path, numbers_used: int = 0) -> None:
        """New numbers start above `numbers_used`, even if the record that gave those is gone."""
        self._path, self._lock = folder / DATABASE, threading.Lock()
        with naming(self._path):
            self._database, found = _connect(self._path)
            # FULL waits for the disk at each commit, so that a power cut cannot take a verdict that was given.
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            if found < FORMAT:
                migrate(self._database, found)
            (given,) = self._database.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
        self.last_number: int = max(given, numbers_used)
        self.missing = range(given + 1, numbers_used + 1)  # numbers that were given, and are not in this file
        self._paths = self._path, folder / f"{DATABASE}-wal"
        self._files = self._identities()

    def _identities(self) -> list[int]:
        return [path.stat().st_ino for path in self._paths]

    def check(self) -> None:
        """SQLite goes on writing to a deleted file without complaint."""
        try:
            intact = self._identities() == self._files
        except OSError:
            intact = False
        if not intact:
            raise RecordLost(f"{self._path} was deleted or replaced")

    def open(self, unanswered: RecordedPart) -> int:
        """Commit what is to be recorded of a part if the station ends before its verdict. Returns its ticket."""
        query = "INSERT INTO open_parts (cells) VALUES (?)"
        with self._lock, naming(self._path):
            return self._database.execute(query, (json.dumps(unanswered.to_row()),)).lastrowid or 0

    def add_unanswered(self) -> None:
        """Record the parts that were open when the last station ended."""
        for ticket, cells in self._ask("SELECT ticket, cells FROM open_parts ORDER BY ticket"):
            self._insert(json.loads(cells), ticket)

    def add(self, part: RecordedPart, ticket: int | None = None) -> RecordedPart:
        """Commit a part, in place of what its `ticket` was opened with, and return it with its number."""
        number = self._insert(part.to_row(), ticket)
        self.check()
        return replace(part, number=number)

    def _insert(self, row: dict[str, Any], ticket: int | None) -> int:
        with self._lock, naming(self._path):
            number = self.last_number + 1
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                self._database.execute("DELETE FROM open_parts WHERE ticket = ?", (ticket,))
                self._append("verdicts", {"number": number, **row})
            self.last_number = number
        return number

    def mark(
        self,
        number: int,
        mark: Mark | None,
        pointed: dict[str, Any] | None = None,
        audited: Mapping[str, Any] | None = None,
    ) -> bool:
        """Store an operator's opinion of a part, or with None withdraw it. False if there is no such part.

        `audited` is its row of the audit trail. Both are stored, or neither.
        """
        self.check()
        query = "UPDATE verdicts SET mark = ?, marked = ?, pointed = ? WHERE number = ? AND kind = 'part'"
        values = mark, mark and timestamp(), json.dumps(pointed) if pointed else None, number
        with self._lock, naming(self._path), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            found = self._database.execute(query, values).rowcount > 0
            if found and audited:
                self._append("audit", audited)
        return found

    def audit(self, row: Mapping[str, Any]) -> None:
        """Commit a row of the audit trail."""
        with self._lock, naming(self._path):
            self._append("audit", row)

    def _append(self, table: str, row: Mapping[str, Any]) -> None:
        names, places = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
        self._database.execute(f"INSERT INTO {table} ({names}) VALUES ({places})", tuple(row.values()))

    def note_ages(self, ages: Sequence[Age]) -> None:
        with self._lock, naming(self._path), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany("REPLACE INTO ages VALUES (?, ?, ?)", ages)

    def last_age(self) -> Age | None:
        return next((Age(*row) for row in self._ask("SELECT * FROM ages ORDER BY seconds DESC LIMIT 1")), None)

    def number_at(self, seconds: float) -> int:
        """A number that the record had reached by that second of its life."""
        rows = self._ask("SELECT number FROM ages WHERE seconds <= ? ORDER BY seconds DESC LIMIT 1", seconds)
        return rows[0][0] if rows else 0

    def last_of_each_day(self) -> list[tuple[int, str]]:
        """The number and the time of each day's last row, in the order of writing."""
        rows = self._ask("SELECT max(number), time FROM verdicts GROUP BY substr(time, 1, 10) ORDER BY 1")
        return [(number, time) for number, time in rows]

    def prune(self, up_to: int, max_bytes: float | None) -> bool:
        """Delete a few of the oldest rows, if their numbers are `up_to` this or there are too many. False if not."""
        if max_bytes is not None and self._used_bytes() > max_bytes:
            up_to = max(up_to, self.last_number - 1)
        oldest = f"SELECT number FROM verdicts WHERE number <= ? ORDER BY number LIMIT {_BATCH}"
        if not (up_to and self._change(f"DELETE FROM verdicts WHERE number IN ({oldest})", up_to)):
            return False
        self._change("DELETE FROM summaries WHERE block < (SELECT min(number) FROM verdicts)")
        # A mixed line may change its product with every part, so those changes last only as long as their parts.
        self._change("DELETE FROM audit WHERE role = 'line' AND part < (SELECT min(number) FROM verdicts)")
        return True

    def _used_bytes(self) -> int:
        """The file does not shrink, but new rows take the pages of deleted ones."""
        pages = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
        return self._ask(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")[0][0]

    def _ask(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._lock, naming(self._path):
            return self._database.execute(query, values).fetchall()

    def _change(self, query: str, *values: object) -> int:
        with self._lock, naming(self._path):
            return self._database.execute(query, values).rowcount

    def close(self) -> None:
        with self._lock:
            self._database.close()
