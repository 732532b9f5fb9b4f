"""Reading a station's record, while the station may be adding to it."""

import csv
import io
import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ncedge.formats.record import Kind, Mark, RecordedPart, reading, timestamp
from ncedge.formats.record_schema import BLOCK_OF_ROW, MARKED_DEFECT
from ncedge.formats.storage import Schema

COLUMNS = (
    *("number", "time", "bundle", "checksum", "source", "product", "verdict", "score", "reason"),
    *("serial", "model", "limit", "trigger", "kind", "mark"),
)
_IN_WORDS = ("views", "defect", "pieces", "marked_defect")  # the CSV's further columns
_READ = 1000  # rows at a time


def _moment(given: object) -> str:
    """With no time zone, a time is this machine's local time."""
    try:
        return timestamp(
            given if isinstance(given, datetime) else datetime.fromisoformat(str(given).replace("Z", "+00:00"))
        )
    except (ValueError, OverflowError):
        raise ValueError("expected a time like 2026-03-01, 2026-03-01T06:00 or 2026-03-01T05:00Z") from None


Moment = Annotated[str, BeforeValidator(_moment)]
Number = Annotated[int, Field(ge=0, lt=2**63)]
Serial = Annotated[str, BeforeValidator(str.strip)]


class Search(Schema):
    """What a row must match. With nothing given, every row does."""

    serial: Serial | None = None
    serial_contains: Serial | None = Field(None, max_length=200)  # in upper or lower case
    since: Moment | None = None
    until: Moment | None = None  # not included
    product: str | None = None  # the name it was selected under, or the one in its result
    verdict: list[Literal["pass", "review", "reject", "error"]] = Field(default_factory=list)  # any of these
    kind: Kind | None = None
    mark: Mark | None = None
    defect: str | None = Field(None, max_length=200)  # a name that the model or an operator gave
    after: Number | None = None  # numbers above this
    before: Number | None = None

    def conditions(self) -> tuple[str, str, dict[str, Any]]:
        """In SQL: what a row must match, what the summary of its block then matches, and their parameters."""
        verdict = f"verdict IN ({', '.join(map(repr, self.verdict))})"
        product, contains = ":product IN (bundle, product)", r"LIKE :serial_contains ESCAPE '\'"
        marked = f"pointed IS NOT NULL AND {MARKED_DEFECT} = :defect"  # a mark may come after its block's summary
        conditions = {  # + keeps SQLite from an index that does not give the rows in their order
            "serial": ("serial = :serial", "TRUE"),
            "serial_contains": (f"serial {contains}", f"serials {contains}"),
            "since": ("+time >= :since", "latest >= :since"),
            "until": ("+time < :until", "earliest < :until"),
            "product": (product, product),
            "verdict": (f"+{verdict}", verdict),
            "kind": ("kind = :kind", "kind = :kind"),
            "mark": ("mark = :mark", "TRUE"),
            "defect": (
                f"(defect = :defect OR {marked})",
                f"(defect = :defect OR block IN (SELECT {BLOCK_OF_ROW} FROM verdicts WHERE {marked}))",
            ),
            "after": ("TRUE", "block > :after"),
            "before": ("TRUE", "first < :before"),
        }
        given = {name: value for name in conditions if (value := getattr(self, name)) not in (None, [])}
        if "serial_contains" in given:
            given["serial_contains"] = "%{}%".format(re.sub(r"[\\%_]", r"\\\g<0>", given["serial_contains"]))
        rows, summaries = zip(("TRUE", "TRUE"), *(conditions[name] for name in given), strict=True)
        return " AND ".join(rows), " AND ".join(summaries), given


def _spans(database: sqlite3.Connection, search: Search) -> Iterator[tuple[int, int]]:
    """The first and last numbers of each stretch that may hold a match, newest first."""
    ends = "SELECT (SELECT coalesce(max(block), 0) FROM summaries), coalesce(max(number), 0) FROM verdicts"
    summarised, newest = database.execute(ends).fetchone()
    lowest, highest = (search.after or 0) + 1, newest if search.before is None else min(newest, search.before - 1)
    if search.serial is not None or search.mark or highest - lowest < _READ:
        yield from [(lowest, highest)] if lowest <= highest else []
        return
    yield max(lowest, summarised + 1), highest
    _, where, values = search.conditions()
    query = f"SELECT min(first), max(last) FROM summaries WHERE block <= {summarised} AND {where} GROUP BY block"
    for first, last in database.execute(f"{query} ORDER BY block DESC", values):
        yield max(lowest, first), min(highest, last)


def _rows(database: sqlite3.Connection, search: Search, span: tuple[int, int], order: str) -> Iterable[sqlite3.Row]:
    where, _, values = search.conditions()
    query = f"SELECT * FROM verdicts WHERE number BETWEEN :first AND :last AND {where} ORDER BY {order}"
    return database.execute(query, values | {"first": span[0], "last": span[1]})


def find_parts(folder: Path, search: Search, limit: int) -> list[RecordedPart]:
    """The newest that match, newest first. For the next page, search `before` the last one's number."""
    with reading(folder) as database:
        rows = chain.from_iterable(_rows(database, search, span, "number DESC") for span in _spans(database, search))
        return [RecordedPart.from_row(row) for row in islice(rows, limit)]


def find_part(folder: Path, number: int) -> RecordedPart | None:
    if not 0 < number < 2**63 - 1:
        return None
    return next(iter(find_parts(folder, Search(after=number - 1, before=number + 1), 1)), None)


def marked_defects(folder: Path, bundle: str) -> list[str]:
    """The names that operators have given a product's defects, the latest first."""
    query = f"""SELECT {MARKED_DEFECT} AS name FROM verdicts WHERE pointed IS NOT NULL AND name > '' AND bundle = ?
        GROUP BY name ORDER BY max(number) DESC"""
    with reading(folder) as database:
        return [name for (name,) in database.execute(query, (bundle,))]


def blocks(folder: Path, search: Search) -> Iterator[Sequence[Any]]:
    """The rows that match, oldest first and a few at a time, so that a slow reader holds nothing up."""
    with reading(folder) as database:
        for first, last in reversed(list(_spans(database, search))):
            while rows := list(_rows(database, search, (first, last), f"number LIMIT {_READ}")):
                yield rows
                first = rows[-1]["number"] + 1


def csv_blocks(folder: Path, search: Search) -> Iterator[str]:
    """The rows that match as CSV. A damaged record raises here and now, and not half way through."""
    for _ in blocks(folder, search):
        pass
    return _csv_blocks(folder, search)


def _csv_blocks(folder: Path, search: Search) -> Iterator[str]:
    yield csv_header((*COLUMNS, *_IN_WORDS))
    for rows in blocks(folder, search):
        yield csv_rows([*(row[name] for name in COLUMNS), *_in_words(row)] for row in rows)


def csv_header(names: Iterable[str]) -> str:
    return f"\ufeff{','.join(names)}\r\n"  # without the mark, Excel misreads accents


def csv_rows(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _in_words(row: Any) -> tuple[str | None, ...]:
    marked_defect = json.loads(row["pointed"] or "{}").get("defect")
    return _views_in_words(row), row["defect"], _pieces_in_words(json.loads(row["result"])), marked_defect


def _pieces_in_words(result: dict[str, Any]) -> str:
    """Such as `11 of 12 pass; piece 3 reject`, where pieces are counted from 1."""
    if not (pieces := result.get("pieces")):
        return ""
    bad = [f"piece {place} {piece['verdict']}" for place, piece in enumerate(pieces, 1) if piece["verdict"] != "pass"]
    return "; ".join([f"{len(pieces) - len(bad)} of {len(pieces)} pass", *bad])


def _views_in_words(row: Any) -> str:
    """Such as `top pass 0.71; side reject 1.38`."""
    words = []
    for view in json.loads(row["views"] or "[]"):
        result = view.get("result", row)
        score = "" if result["score"] is None else f" {result['score']:.2f}"
        words.append(f"{view['name']} {result['verdict']}{score}")
    return "; ".join(words)


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if is_formula else cell
