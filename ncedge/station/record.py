"""Every verdict in SQLite, and rejected images under a quota."""

import csv
import io
import json
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

from ncedge.errors import NcedgeError
from ncedge.runtime.result import Result
from ncedge.storage import write_whole

DATABASE = "record.sqlite"
FORMAT = 1
COLUMNS = ("number", "time", "bundle", "checksum", "source", "product", "verdict", "score", "reason")


def _connect(folder: Path, read_only: bool = False) -> sqlite3.Connection:
    path = folder / DATABASE
    if read_only and not path.is_file():
        raise NcedgeError(f"{folder} holds no {DATABASE}")
    try:
        # One caller at a time, but not always from the same thread.
        database = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        found = database.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.Error as error:
        raise NcedgeError(f"{path}: {error}") from None
    if found > FORMAT:
        raise NcedgeError(f"{path} has format {found}, but this release reads format {FORMAT}; upgrade ncedge")
    return database


class Record:
    def __init__(self, folder: Path) -> None:
        self._database = _connect(folder)
        # With a write-ahead log, a commit outlives the process at once and a power cut soon after.
        self._database.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA user_version = {FORMAT};
            CREATE TABLE IF NOT EXISTS verdicts (
                number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT, bundle TEXT, checksum TEXT, source TEXT,
                product TEXT, verdict TEXT, score REAL, reason TEXT, result TEXT
            );
            """
        )

    def add(self, result: Result, bundle: str, checksum: str) -> int:
        """Commit a verdict and return its number."""
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        source = (result.source or "").encode(errors="backslashreplace").decode()
        values = (now, bundle, checksum, source, result.product, result.verdict, result.score, result.reason)
        cursor = self._database.execute(
            "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, json.dumps(result.to_dict()))
        )
        return cursor.lastrowid or 0

    def bundle_of(self, number: int) -> str:
        row = self._database.execute("SELECT bundle FROM verdicts WHERE number = ?", (number,)).fetchone()
        return row[0] if row else "unknown"

    def close(self) -> None:
        self._database.close()


def csv_blocks(folder: Path) -> Iterator[str]:
    """The record as CSV, a thousand rows at a time, while a station may be adding to it."""
    with closing(_connect(folder, read_only=True)) as database:
        query = f"SELECT {', '.join(COLUMNS)} FROM verdicts WHERE number > ? ORDER BY number LIMIT 1000"
        rows, last = [COLUMNS], 0
        yield "\ufeff"  # without it, Excel misreads accents
        while rows:
            csv.writer(text := io.StringIO()).writerows([map(_as_text, row) for row in rows])
            yield text.getvalue()
            if rows := database.execute(query, (last,)).fetchall():
                last = int(rows[-1][0])


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if is_formula else cell


class Archive:
    """Images of parts that did not pass, by result number. The oldest make room for the newest."""

    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self.folder, self._quota = folder, quota_bytes
        self._files = deque((path, path.stat().st_size) for path in sorted(folder.glob("[0-9]" * 10 + ".*")))
        self._used = sum(size for _, size in self._files)

    def add(self, number: int, files: dict[str, bytes]) -> None:
        """Store a result's files, given by suffix."""
        if (size := sum(map(len, files.values()))) > self._quota:
            return
        while self._used + size > self._quota:
            oldest, freed = self._files.popleft()
            oldest.unlink(missing_ok=True)
            self._used -= freed
        for suffix, data in files.items():
            write_whole(path := self.folder / f"{number:010}{suffix}", data)
            self._files.append((path, len(data)))
            self._used += len(data)

    def overlay(self, number: int) -> Path:
        return self.folder / f"{number:010}.overlay.jpg"

    def original(self, number: int) -> Path | None:
        return next((path for path in self.folder.glob(f"{number:010}.*") if path != self.overlay(number)), None)
