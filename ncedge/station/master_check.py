"""Running a physical master part past the cameras, to show that the whole station still judges it rightly."""

import threading
import time
from dataclasses import replace
from typing import Any, NamedTuple

from ncedge.calibration.masters import RIGHT_VERDICTS, Quality
from ncedge.formats.record import RecordedPart
from ncedge.formats.record_audit import Actor, Event
from ncedge.station.audit import Audit
from ncedge.station.entries import overruled, shows_no_part
from ncedge.station.faults import Faults
from ncedge.station.products import Products


class _Announced(NamedTuple):
    quality: Quality
    by: Actor
    since: float  # time.monotonic()


class MasterCheck:
    """Once a bad master has passed, no part of its product does until one is rejected, even after a restart."""

    def __init__(self, products: Products, audit: Audit, faults: Faults) -> None:
        self._products, self._audit, self._faults = products, audit, faults
        self._announced: _Announced | None = None
        self._latest: dict[str, dict[Quality, Event]] = {name: {} for name in products.names}
        self._failures: dict[str, str] = {}  # by product
        self._lock = threading.RLock()
        for name in products.names:
            for event in reversed(audit.events("checked", name)):
                self._learn(event)
        self._show_fault()
        products.listeners.append(self._show_fault)

    def announce(self, quality: Quality | None, by: Actor) -> None:
        """The next part is a master, or with None it is not. Saying so beforehand leaves no choice of results."""
        with self._lock:
            self._announced = _Announced(quality, by, time.monotonic()) if quality else None

    def checked(self, part: RecordedPart, opened: float) -> RecordedPart:
        """What to record of the part that is recorded next. `opened` is the time of its trigger, or of its frame."""
        if not (self._announced or self._failures):
            return part
        with self._lock:
            if (announced := self._announced) and opened >= announced.since:
                self._announced, part = None, self._judged(part, announced)
            failure = self._failures.get(part.bundle)
        return overruled(part, failure) if failure and part.verdict != "error" else part

    def _judged(self, part: RecordedPart, master: _Announced) -> RecordedPart:
        seen = part.worst.result  # whether or not a fault has overruled it
        outcome = "right" if seen["verdict"] in RIGHT_VERDICTS[master.quality] else "wrong"
        if seen["verdict"] == "error" or any(shows_no_part(view.result) for view in part.views):
            outcome = "unjudged"
        details = {"master": master.quality, "outcome": outcome} | {key: seen[key] for key in ("verdict", "reason")}
        self._learn(self._audit.note("checked", master.by, part.bundle, details))
        self._show_fault()
        ends_fault = part.verdict == "error" and (master.quality, outcome) == ("bad", "right")
        return replace(part, kind="master", result=seen if ends_fault else part.result)

    def _learn(self, event: Event) -> None:
        quality, outcome = event.details["master"], event.details["outcome"]
        self._latest[event.product] = self._latest[event.product] | {quality: event}
        if (quality, outcome) == ("bad", "wrong"):
            self._failures[event.product] = (
                f"a bad master passed (part {event.part}); check the camera and the light, then run it again"
            )
        elif (quality, outcome) == ("bad", "right"):
            self._failures.pop(event.product, None)

    def _show_fault(self, *_: object) -> None:
        with self._lock:
            self._faults.set("master", self._failures.get(self._products.selected))

    def state(self) -> dict[str, Any]:
        """The master that is `next`, and the selected product's latest check with a `good` and a `bad` one."""
        announced, latest = self._announced, self._latest[self._products.selected]
        checks = {quality: latest[quality].to_dict() if quality in latest else None for quality in RIGHT_VERDICTS}
        return {"next": announced and announced.quality, "good": checks["good"], "bad": checks["bad"]}
