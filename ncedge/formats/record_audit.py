"""The record's audit trail: who did what at a station, and when. docs/record.md describes it."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ncedge.formats.record import reading, timestamp
from ncedge.formats.record_search import csv_header, csv_rows

Action = Literal["approved", "loaded", "selected", "marked", "checked"]

_COLUMNS = ("number", "time", "action", "who", "role", "address", "product", "part", "words")
_SHORT = 12  # digits of a checksum, as the pages show it
_LOADED = {"start": "started with", "reload": "reloaded", "send": "sent", "rollback": "went back to"}
_OUTCOMES = {"right": "was judged rightly", "wrong": "was MISJUDGED", "unjudged": "could not be judged"}


class Actor(NamedTuple):
    """A token proves the role. The name is only what the person gave."""

    who: str | None
    role: Literal["engineer", "operator", "line", "station"]
    address: str | None = None


LINE, STATION = Actor(None, "line"), Actor(None, "station")


@dataclass(frozen=True)
class Event:
    action: Action
    actor: Actor
    product: str
    part: int | None  # the one that it is about, or the first that it can have affected
    details: dict[str, Any] = field(default_factory=dict)
    time: str = field(default_factory=timestamp)
    number: int | None = None  # None until it is stored

    def to_row(self) -> dict[str, Any]:
        about = {name: getattr(self, name) for name in ("number", "time", "action", "product", "part")}
        return about | self.actor._asdict() | {"details": json.dumps(self.details)}

    def to_dict(self) -> dict[str, Any]:
        return self.to_row() | {"details": self.details, "words": self.words}

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> "Event":
        about = {name: row[name] for name in ("number", "time", "action", "product", "part")}
        return cls(**about, actor=Actor(row["who"], row["role"], row["address"]), details=json.loads(row["details"]))

    @property
    def words(self) -> str:
        """What the actor did, such as `marked part 12 as a defect (scratch)`."""
        details = self.details
        if self.action == "selected":
            return f"selected {self.product}"
        if self.action == "checked":
            return f"ran a {details['master']} master of {self.product}, which {_OUTCOMES[details['outcome']]}"
        if self.action == "marked":
            if not details["mark"]:
                return f"withdrew the mark of part {self.part}"
            name = f" ({details['defect']})" if details.get("defect") else ""
            return f"marked part {self.part} as {'good' if details['mark'] == 'good' else 'a defect'}{name}"
        limits = ", ".join(dict.fromkeys(f"{factor:.3g}" for factor in details["limits"].values()))
        bundle = f"bundle {details['checksum'][:_SHORT]} for {self.product}, at {limits} times the trained limit"
        if self.action == "approved":
            return f"approved {bundle}"
        approval = f"approved by {details['approved_by']}" if details["approved_by"] else "not approved"
        return f"{_LOADED[details['how']]} {bundle} ({approval})"


def find_events(
    folder: Path, limit: int = -1, before: int | None = None, action: Action | None = None, product: str | None = None
) -> list[Event]:
    """Newest first; by default all of them."""
    given = {"number < ?": before, "action = ?": action, "product = ?": product}
    conditions = {condition: value for condition, value in given.items() if value is not None}
    query = f"SELECT * FROM audit WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY number DESC LIMIT ?"
    with reading(folder) as database:
        return [Event.from_row(row) for row in database.execute(query, (*conditions.values(), limit))]


def audit_csv(events: Iterable[Event]) -> str:
    rows = (event.to_dict() for event in events)
    return csv_header(_COLUMNS) + csv_rows([row[name] for name in _COLUMNS] for row in rows)
