"""A station's record: every verdict, in SQLite."""

import csv
import io
import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ncedge.errors import NcedgeError

DATABASE = "record.sqlite"
FORMAT = 1
_FULL_BYTES = 1 << 16  # free
COLUMNS = ("number", "time", "bundle", "checksum", "source", "product", "verdict", "score", "reason")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """SQLite names no file, and calls a full disk an I/O error."""
    try:
        yield
    except sqlite3.Error as error:
        full = path.parent.is_dir() and shutil.disk_usage(path.parent).free < _FULL_BYTES
        raise NcedgeError(f"{path}: {'the disk is full' if full else error}") from None


def _connect(folder: Path, read_only: bool = False) -> sqlite3.Connection:
    path = folder / DATABASE
    if read_only and not path.is_file():
        raise NcedgeError(f"{folder} holds no {DATABASE}")
    with _naming(path):
        # One caller at a time, but not always from the same thread.
        database = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        found = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise NcedgeError(f"{path} has format {found}, but this release reads format {FORMAT}; upgrade ncedge")
    return database


class Record:
    def __init__(self, folder: Path) -> None:
        self._database, self._path = _connect(folder), folder / DATABASE
        # With a write-ahead log, a commit outlives the process at once and a power cut soon after.
        with _naming(self._path):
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

    def add(self, result: dict[str, Any], bundle: str, checksum: str) -> int:
        """Commit a result, as `run --json` prints it, and return its number."""
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        source = (result["source"] or "").encode(errors="backslashreplace").decode()
        values = (now, bundle, checksum, source, *(result[key] for key in ("product", "verdict", "score", "reason")))
        with _naming(self._path):
            cursor = self._database.execute(
                "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, json.dumps(result))
            )
        return cursor.lastrowid or 0

    def bundle_of(self, number: int) -> str:
        row = self._database.execute("SELECT bundle FROM verdicts WHERE number = ?", (number,)).fetchone()
        return row[0] if row else "unknown"

    def close(self) -> None:
        self._database.close()


def csv_blocks(folder: Path) -> Iterator[str]:
    """The record as CSV, a thousand rows at a time, while a station may be adding to it."""
    with closing(_connect(folder, read_only=True)) as database, _naming(folder / DATABASE):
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
