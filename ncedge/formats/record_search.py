"""Reading a station's record, while the station may be adding to it."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ncedge.formats.record import Kind, Mark, RecordedPart, reading, timestamp
from ncedge.formats.storage import Schema

COLUMNS = (
    *("number", "time", "bundle", "checksum", "source", "product", "verdict", "score", "reason"),
    *("serial", "model", "limit", "trigger", "kind", "mark", "views"),
)
_BLOCK = 1000  # rows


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


class Search(Schema):
    """What a row must match. With nothing given, every row does."""

    serial: Annotated[str, BeforeValidator(str.strip)] | None = None
    since: Moment | None = None
    until: Moment | None = None  # not included
    product: str | None = None  # the name it was selected under, or the one in its result
    verdict: list[Literal["pass", "review", "reject", "error"]] = Field(default_factory=list)  # any of these
    kind: Kind | None = None
    mark: Mark | None = None
    after: Number | None = None  # numbers above this
    before: Number | None = None

    def where(self) -> tuple[str, dict[str, Any]]:
        """An SQL condition, and its parameters."""
        verdicts = ", ".join(f"'{verdict}'" for verdict in self.verdict)
        conditions = {
            "serial": "serial = :serial",
            "since": "time >= :since",
            "until": "time < :until",
            "product": ":product IN (bundle, product)",
            "verdict": f"{'+' if self.serial else ''}verdict IN ({verdicts})",  # + leaves the serials' index to lead
            "kind": "kind = :kind",
            "mark": "mark = :mark",
            "after": "number > :after",
            "before": "number < :before",
        }
        given = {name: value for name in conditions if (value := getattr(self, name)) not in (None, [])}
        return " AND ".join(conditions[name] for name in given) or "TRUE", given


def find_parts(folder: Path, search: Search, limit: int) -> list[RecordedPart]:
    """The newest that match, newest first. For the next page, search `before` the last one's number."""
    where, values = search.where()
    with reading(folder) as database:
        rows = database.execute(f"SELECT * FROM verdicts WHERE {where} ORDER BY number DESC LIMIT {limit:d}", values)
        return [RecordedPart.from_row(row) for row in rows]


def find_part(folder: Path, number: int) -> RecordedPart | None:
    if not 0 < number < 2**63 - 1:
        return None
    return next(iter(find_parts(folder, Search(after=number - 1, before=number + 1), 1)), None)


def count_verdicts(folder: Path, search: Search) -> Counter[str]:
    """It reads every row that matches, so keep a running count by searching `after` the last number counted."""
    where, values = search.where()
    with reading(folder) as database:
        rows = database.execute(f"SELECT verdict, count(*) FROM verdicts WHERE {where} GROUP BY +verdict", values)
        return Counter(dict(map(tuple, rows)))


def blocks(folder: Path, search: Search) -> Iterator[Sequence[Any]]:
    """The rows that match, oldest first and a few at a time, so that a slow reader holds nothing up."""
    with reading(folder) as database:
        where, values = search.where()
        span = database.execute(f"SELECT min(number), max(number) FROM verdicts WHERE {where}", values).fetchone()
        if span[0] is None:
            return
        rest = search.model_copy(update={"after": span[0] - 1, "before": span[1] + 1})
        while True:
            where, values = rest.where()
            query = f"SELECT * FROM verdicts WHERE {where} ORDER BY number LIMIT {_BLOCK}"
            if not (rows := database.execute(query, values).fetchall()):
                return
            yield rows
            rest = rest.model_copy(update={"after": rows[-1]["number"]})


def csv_blocks(folder: Path, search: Search) -> Iterator[str]:
    """The rows that match as CSV. A damaged record raises here and now, and not half way through."""
    for _ in blocks(folder, search):
        pass
    return _csv_blocks(folder, search)


def _csv_blocks(folder: Path, search: Search) -> Iterator[str]:
    yield f"\ufeff{','.join(COLUMNS)}\r\n"  # without the mark, Excel misreads accents
    for rows in blocks(folder, search):
        cells = ([*(row[name] for name in COLUMNS[:-1]), _views_in_words(row)] for row in rows)
        csv.writer(text := io.StringIO()).writerows(map(_as_text, each) for each in cells)
        yield text.getvalue()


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
