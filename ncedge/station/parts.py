"""Triggers, parts, and which frame belongs to which part. There is no I/O here, and no clock: callers give the time.

A trigger opens a part with one place for each view. A frame takes a place only with evidence that it shows that
part. The part closes once: when every place has its result, when its time is up, or at the next trigger. `belt.py`
keeps several open.
"""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ncedge.runtime.result import Piece, Verdict

# The faults that leave a station unable to judge.
STOPPING = ("camera", "backend", "record", "product", "station", "master", "plc")

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Evidence:
    """What is known of where a frame comes from."""

    taken: float  # no earlier than this
    serial: str | None = None  # an upload may name these
    trigger: int | None = None
    product: str | None = None
    exposed_by: float = math.inf  # no later than this


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    number: int | None  # in the record
    score: float | None
    given: float  # when
    defect: int = 0  # its kind's place among the bundle's, from 1
    pieces: tuple[Piece, ...] = ()


@dataclass(eq=False)
class Part(Generic[Outcome]):
    trigger: int | None
    serial: str | None
    product: str
    opened: float
    places: dict[str, Outcome | None] = field(default_factory=dict)  # by view; None while it is being inspected
    unfinished: str | None = None  # why it closed with an empty place
    timed_out: bool = False
    deadline: float = math.inf
    in_view_until: float = math.inf
    answer: Answer | None = None
    withdrawn: bool = False  # its verdict reads as `error`, whatever it was

    def is_shown_by(self, evidence: Evidence) -> bool:
        if evidence.product not in (None, self.product) or evidence.trigger not in (None, self.trigger):
            return False
        if evidence.serial and self.serial:
            return evidence.serial == self.serial
        named = evidence.trigger is not None
        return evidence.taken >= self.opened and (named or evidence.exposed_by <= self.in_view_until)


@dataclass(frozen=True)
class Handshake:
    """What a PLC reads."""

    trigger: int
    busy: bool
    faults: frozenset[str]
    answered: int = 0  # the trigger that the rest belongs to
    verdict: Verdict | None = None
    number: int | None = None
    score: float | None = None
    defect: int = 0
    pieces: tuple[Piece, ...] = ()


class Line(Generic[Outcome]):
    """One caller at a time. Whoever takes a part from `closed` records it, and then calls `answer`."""

    def __init__(self, views: Sequence[str], timeout_s: float, hold_s: float) -> None:
        self._views, self._timeout_s, self._hold_s = views, timeout_s, hold_s
        self.value = 0  # of the trigger
        self.closed: deque[Part[Outcome]] = deque()  # in the order of their triggers
        self.news: deque[str] = deque()  # of parts that went by unnoticed, for the record
        self._open: deque[Part[Outcome]] = deque()
        self._asked: Part[Outcome] | None = None  # the part whose verdict a PLC reads

    def trigger(
        self, value: int, serial: str | None, product: str, now: float, since: float | None = None
    ) -> Part[Outcome] | None:
        """A new value withdraws the verdict, and unless it is 0 opens a part. PLCs repeat their writes.

        The trigger came no earlier than `since`, which matters only where parts move on.
        """
        if value == self.value:
            return None
        self.expire(now)
        self.abandon("the trigger changed before the verdict")
        self.value, self._asked = value, None
        if value:
            self._asked = Part(value, serial, product, now, deadline=now + self._timeout_s)
            self._open.append(self._asked)
        return self._asked

    def claim(self, view: str, evidence: Evidence, now: float) -> Part[Outcome] | None:
        """The part whose place a frame takes, if it is the first with the evidence."""
        self.expire(now)
        for part in self._open:
            if self._waits(part) and view not in part.places and part.is_shown_by(evidence):
                part.places[view], part.serial = None, part.serial or evidence.serial
                return part
        return None

    def fill(self, part: Part[Outcome], view: str, outcome: Outcome, now: float) -> bool:
        """Put a claimed frame's result in its place. False if it comes too late."""
        self.expire(now)
        if part.unfinished:
            return False
        part.places[view] = outcome
        self._close()
        return True

    def expire(self, now: float) -> None:
        for part in [part for part in self._open if now > part.deadline and self._waits(part)]:
            part.timed_out = True
            self.abandon(f"no verdict within {self._timeout_s:g} s", part)

    def abandon(self, reason: str, only: Part[Outcome] | None = None) -> None:
        """Give up on the parts that still lack a view."""
        for part in self._open:
            if only in (None, part) and self._waits(part):
                part.unfinished = reason
        self._close()

    def withdraw(self, reason: str, now: float) -> None:
        """Triggers may have gone unnoticed, so it is no longer known which part stands where."""
        self.abandon(reason)
        if self._asked:
            self._asked.withdrawn = True

    def _waits(self, part: Part[Outcome]) -> bool:
        return not part.unfinished and any(part.places.get(view) is None for view in self._views)

    def _close(self) -> None:
        while self._open and not self._waits(self._open[0]):
            self.closed.append(self._open.popleft())

    def answer(self, part: Part[Outcome], answer: Answer) -> None:
        part.answer, part.places = answer, {}  # so that it keeps no frame in memory

    def handshake(self, faults: Collection[str], now: float) -> Handshake:
        """Worked out when it is read, so that there is no moment at which it holds an earlier part's pass."""
        shown, part = set(faults) - {"input"}, self._asked  # only this trigger's own input counts
        if not (part and (answer := part.answer)):
            return Handshake(self.value, self._is_busy(), frozenset(shown))
        if part.timed_out:
            shown.add("timeout")
        elif answer.verdict == "error" and now - answer.given <= self._hold_s:
            shown.add("input")
        verdict = self._verdict(part, faults, now)
        judged = (answer.score, answer.defect, answer.pieces) if verdict not in (None, "error") else ()
        return Handshake(
            self.value, self._is_busy(), frozenset(shown), part.trigger or 0, verdict, answer.number, *judged
        )

    def _is_busy(self) -> bool:
        return bool(self._asked and not self._asked.answer)

    def _verdict(self, part: Part[Outcome], faults: Collection[str], now: float) -> Verdict | None:
        if not part.answer:
            return None
        if part.timed_out or part.withdrawn or any(kind in STOPPING for kind in faults):
            return "error"
        return part.answer.verdict if now - part.answer.given <= self._hold_s else None
