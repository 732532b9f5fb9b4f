"""The record's tables, as the steps from each format to the next. docs/record.md describes them."""

import sqlite3

FORMAT = 4
MARKED_DEFECT = "json_extract(pointed, '$.defect') COLLATE NOCASE"  # the name that an operator gave

_BLOCK = 256  # numbers
BLOCK_OF_ROW = f"(number + {_BLOCK - 1}) / {_BLOCK} * {_BLOCK}"
_VERDICTS = """CREATE TABLE IF NOT EXISTS verdicts (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT, bundle TEXT, checksum TEXT, source TEXT,
    product TEXT, verdict TEXT, score REAL, reason TEXT, result TEXT
)"""
_ADDED = {  # by format: each new column's type, and its value in older rows
    2: {
        "serial": ("TEXT", "NULL"),
        "model": ("TEXT", "NULL"),
        "limit": ("REAL", "NULL"),
        "trigger": ("INTEGER", "NULL"),
        "kind": ("TEXT", "'part'"),
        "mark": ("TEXT", "NULL"),
        "marked": ("TEXT", "NULL"),
        "views": ("TEXT", "NULL"),
    },
    4: {"defect": ("TEXT COLLATE NOCASE", "NULL"), "pointed": ("TEXT", "NULL")},
}
_AUDIT = """audit (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT, action TEXT, who TEXT, role TEXT, address TEXT,
    product TEXT, part INTEGER, details TEXT
)"""
# What each full block of numbers holds, so that a search reads only the blocks that can match.
_SUMMARY = "block, first, last, bundle, product, verdict, kind, earliest, latest"
_SUMMARISE = f"""INSERT INTO summaries
    SELECT {BLOCK_OF_ROW} AS block, min(number), max(number),
        bundle, product, verdict, kind, min(time), max(time),
        group_concat(printf('%s', serial), ' '),  -- printf ends at a NUL, which would hide the serials after it
        defect
    FROM verdicts
    WHERE number > (SELECT coalesce(max(block), 0) FROM summaries)
        AND number <= (SELECT max(number) FROM verdicts) / {_BLOCK} * {_BLOCK}
    GROUP BY block, bundle, product, verdict, kind, defect"""


def _columns(version: int) -> list[str]:
    return [f'ALTER TABLE verdicts ADD "{name}" {kind} DEFAULT {old}' for name, (kind, old) in _ADDED[version].items()]


_STEPS = {
    2: [
        _VERDICTS,
        *_columns(2),
        *(f"CREATE INDEX by_{column} ON verdicts ({column})" for column in ("serial", "time")),
    ],
    3: [
        "DROP INDEX IF EXISTS by_verdict",
        "CREATE INDEX by_mark ON verdicts (mark) WHERE mark IS NOT NULL",
        f"CREATE TABLE summaries ({_SUMMARY}, serials)",
        "CREATE TABLE open_parts (ticket INTEGER PRIMARY KEY, cells TEXT)",
        "CREATE TABLE ages (seconds INTEGER PRIMARY KEY, number INTEGER, time TEXT)",
    ],
    4: [
        *_columns(4),
        f"CREATE INDEX by_marked_defect ON verdicts ({MARKED_DEFECT}) WHERE pointed IS NOT NULL",
        "ALTER TABLE summaries ADD defect TEXT COLLATE NOCASE",
        "DROP INDEX IF EXISTS by_block",
        "DROP TRIGGER IF EXISTS summarise",
        f"CREATE INDEX by_block ON summaries ({_SUMMARY}, defect)",
        _SUMMARISE,
        f"CREATE TRIGGER summarise AFTER INSERT ON verdicts WHEN new.number % {_BLOCK} = 0 BEGIN {_SUMMARISE}; END",
        f"CREATE TABLE {_AUDIT}",
        "CREATE INDEX by_action ON audit (action, product)",
    ],
}


def migrate(database: sqlite3.Connection, found: int) -> None:
    """Bring a file of the format `found` to today's, all or nothing."""
    steps = [step for version, steps in _STEPS.items() if version > found for step in steps]
    with database:
        database.executescript(f"BEGIN IMMEDIATE; {'; '.join(steps)}; PRAGMA user_version = {FORMAT}; COMMIT")


def view_as_current(database: sqlite3.Connection, found: int) -> None:
    """Let this connection read a file of the format `found` as today's, without changing the file."""
    lacking = [column for version, columns in _ADDED.items() if version > found for column in columns.items()]
    if added := ", ".join(f'{value} AS "{name}"' for name, (_, value) in lacking):
        database.execute(f"CREATE TEMP VIEW verdicts AS SELECT *, {added} FROM main.verdicts")
    if found < 4:
        database.execute(f"CREATE TEMP TABLE {_AUDIT}")
    if found == 3:
        database.execute("CREATE TEMP VIEW summaries AS SELECT *, NULL AS defect FROM main.summaries")
    if found < 3:
        database.execute(f"CREATE TEMP TABLE summaries ({_SUMMARY}, serials, defect)")
