"""Triggers, parts, and which frame belongs to which part. There is no I/O here, and no clock: callers give the time.

A trigger opens a part with one place for each view. A frame takes a place only with evidence that it shows that
part. The part closes once: when every place has its result, when its time is up, or at the next trigger.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ncedge.runtime.result import Verdict

# The faults that leave a station unable to judge.
STOPPING = ("camera", "backend", "record", "product", "station", "master")

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Evidence:
    """What is known of where a frame comes from."""

    taken: float  # no earlier than this
    serial: str | None = None  # an upload may name these
    trigger: int | None = None
    product: str | None = None


@dataclass(eq=False)
class Part(Generic[Outcome]):
    trigger: int | None
    serial: str | None
    product: str
    opened: float
    places: dict[str, Outcome | None] = field(default_factory=dict)  # by view; None while it is being inspected
    unfinished: str | None = None  # why it closed with an empty place
    timed_out: bool = False

    def is_shown_by(self, evidence: Evidence) -> bool:
        if evidence.product not in (None, self.product) or evidence.trigger not in (None, self.trigger):
            return False
        if evidence.serial and self.serial:
            return evidence.serial == self.serial
        return evidence.taken >= self.opened


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    number: int | None  # in the record
    score: float | None
    given: float  # when


@dataclass(frozen=True)
class Handshake:
    """What a PLC reads."""

    trigger: int
    busy: bool
    verdict: Verdict | None
    number: int | None
    score: float | None
    faults: frozenset[str]


class Line(Generic[Outcome]):
    """One caller at a time. Whoever takes a part from `closed` records it, and then calls `answer`."""

    def __init__(self, views: Sequence[str], timeout_s: float, hold_s: float) -> None:
        self._views, self._timeout_s, self._hold_s = views, timeout_s, hold_s
        self.value = 0  # of the trigger
        self.closed: deque[Part[Outcome]] = deque()
        self._open: Part[Outcome] | None = None
        self._asked: Part[Outcome] | None = None  # the part of the present trigger, open or not
        self._answer: Answer | None = None

    def trigger(self, value: int, serial: str | None, product: str, now: float) -> Part[Outcome] | None:
        """A new value withdraws the verdict, and unless it is 0 opens a part. PLCs repeat their writes."""
        if value == self.value:
            return None
        self.expire(now)
        self.abandon("the trigger changed before the verdict")
        self.value, self._answer = value, None
        self._open = self._asked = Part(value, serial, product, now) if value else None
        return self._open

    def claim(self, view: str, evidence: Evidence, now: float) -> Part[Outcome] | None:
        """The part whose place a frame takes, if it is the first with the evidence."""
        self.expire(now)
        part = self._open
        if not part or view in part.places or not part.is_shown_by(evidence):
            return None
        part.places[view], part.serial = None, part.serial or evidence.serial
        return part

    def fill(self, part: Part[Outcome], view: str, outcome: Outcome, now: float) -> bool:
        """Put a claimed frame's result in its place. False if it comes too late."""
        self.expire(now)
        if part is not self._open:
            return False
        part.places[view] = outcome
        if all(part.places.get(each) is not None for each in self._views):
            self._close(part)
        return True

    def expire(self, now: float) -> None:
        if self._open and now - self._open.opened > self._timeout_s:
            self._open.timed_out = True
            self.abandon(f"no verdict within {self._timeout_s:g} s")

    def abandon(self, reason: str) -> None:
        if self._open:
            self._open.unfinished = reason
            self._close(self._open)

    def _close(self, part: Part[Outcome]) -> None:
        self.closed.append(part)
        self._open = None

    def answer(self, part: Part[Outcome], answer: Answer) -> None:
        if part is self._asked:
            self._answer = answer

    def handshake(self, faults: Collection[str], now: float) -> Handshake:
        """Worked out when it is read, so that there is no moment at which it holds an earlier part's pass."""
        shown, answer = set(faults) - {"input"}, self._answer  # only this trigger's own input counts
        if not (answer and self._asked):
            return Handshake(self.value, bool(self.value), None, None, None, frozenset(shown))
        verdict = answer.verdict if now - answer.given <= self._hold_s else None
        if self._asked.timed_out:
            shown.add("timeout")
        elif verdict == "error":
            shown.add("input")
        if shown.intersection((*STOPPING, "timeout")):
            verdict = "error"
        score = None if verdict in (None, "error") else answer.score
        return Handshake(self.value, False, verdict, answer.number, score, frozenset(shown))
