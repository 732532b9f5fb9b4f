"""Results on stdout."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len


def print_json(record: Any) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)


def plain(text: object) -> str:
    """Text that cannot move the cursor or start a new line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip())


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}"
