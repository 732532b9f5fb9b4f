"""A line whose parts do not wait: several are open at once, and each is out of view long before it is ejected."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Generic

from ncedge.runtime.result import Verdict
from ncedge.station.gate import Passage
from ncedge.station.parts import STOPPING, Answer, Line, Outcome, Part
from ncedge.station.settings import BeltSettings

SLOTS = 16  # parts whose verdicts a PLC can look up, and so the most that can be open
_WRAPS = (32767, 65535)  # the values after which a PLC's counter goes back to 1


@dataclass(frozen=True)
class _Ride(Generic[Outcome]):
    """The time within which a part comes to the ejector. With no part, whatever comes then is ejected."""

    start: float
    end: float
    part: Part[Outcome] | None = None


class Belt(Line[Outcome]):
    """Its triggers count up by one, so that it can tell when one was lost."""

    def __init__(self, views: Sequence[str], timeout_s: float, hold_s: float, settings: BeltSettings) -> None:
        super().__init__(views, min(timeout_s, settings.eject_after or math.inf), hold_s)
        self._settings = settings
        self._slots: dict[int, Part[Outcome]] = {}
        self._last: Part[Outcome] | None = None
        self._counted: deque[Part[Outcome]] = deque()  # on their way, where the ejector goes by triggers
        self._rides: list[_Ride[Outcome]] = []
        self._watched = -math.inf  # with no sensor: up to when every crossing has been seen

    def trigger(
        self, value: int, serial: str | None, product: str, now: float, since: float | None = None
    ) -> Part[Outcome] | None:
        """A new value other than 0 opens one more part. It came between `since` and `now`."""
        if value == self.value or not value:
            self.value = value
            return None
        self.expire(now)
        since = now if since is None else since
        if (last := self._last) and value != (last.trigger or 0) + 1 and not (value == 1 and last.trigger in _WRAPS):
            self.news.append(f"trigger {value} came after {last.trigger}; any parts between them were not inspected")
            self._counted.clear()
            self._eject_all(last.opened, now, now)
        part = self._admit(Part(value, serial, product, now), since, now)
        if late := now > part.in_view_until:
            self.abandon("the trigger was noticed too late, or the PLC does not write it in every cycle", part)
        if self._settings.eject_triggers:
            self._count(part, late, now)
        return part

    def cross(self, product: str, outcome: Outcome, since: float, until: float, now: float) -> Part[Outcome]:
        """A part that the one camera saw cross its line between these times, and has judged already."""
        part = self._admit(Part(self.value % _WRAPS[-1] + 1, None, product, until, {self._views[0]: None}), since, now)
        self.fill(part, self._views[0], outcome, now)
        return part

    def watch(self, taken: float, exposed_by: float, now: float) -> bool:
        """Note a frame that shows the line. False if parts may have crossed unseen since the last."""
        last, self._watched = self._watched, taken
        if exposed_by - min(last, taken) <= self._settings.in_view:
            return True
        if last > -math.inf:
            self.news.append(f"no frame for {exposed_by - last:.2f} s; any parts in that time were not inspected")
        self._eject_all(last, exposed_by, now)
        return False

    def _admit(self, part: Part[Outcome], since: float, now: float) -> Part[Outcome]:
        assert part.trigger
        part.in_view_until, part.deadline = since + self._settings.in_view, since + self._timeout_s
        if self._last:
            self._last.in_view_until = min(self._last.in_view_until, since)
        if former := self._slots.get(part.trigger % SLOTS):
            self.abandon(f"{SLOTS} more parts came before the verdict", former)
        if self._asked and self._asked.trigger == part.trigger:
            self._asked = None
        self.value, self._last, self._slots[part.trigger % SLOTS] = part.trigger, part, part
        self._open.append(part)
        if delay := self._settings.eject_after:
            self._ride(since + delay, part.opened + delay, part, now)
        return part

    def _count(self, part: Part[Outcome], late: bool, now: float) -> None:
        """Each trigger brings an earlier part to the ejector. Until enough have come, it is not known which."""
        self._counted.append(part)
        leaving = self._counted.popleft() if len(self._counted) > (self._settings.eject_triggers or 0) else None
        if leaving:
            self.abandon("it came to the ejector with no verdict", leaving)
        self._ride(now, now, None if late else leaving, now)

    def _eject_all(self, since: float, until: float, now: float) -> None:
        """Whatever was before the camera between these times."""
        if delay := self._settings.eject_after:
            self._ride(since + delay, until + delay, None, now)

    def _ride(self, earliest: float, latest: float, part: Part[Outcome] | None, now: float) -> None:
        self._rides = [ride for ride in self._rides if ride.end > now]
        self._rides.append(_Ride(earliest, latest + self._settings.pulse, part))

    def withdraw(self, reason: str, now: float) -> None:
        super().withdraw(reason, now)
        for part in self._slots.values():
            part.withdrawn = True
        self._counted.clear()
        self._eject_all(-math.inf, now, now)

    def answer(self, part: Part[Outcome], answer: Answer) -> None:
        super().answer(part, answer)
        if part in self._slots.values():  # or its trigger's value may be another part's by now
            self._asked = part

    def _is_busy(self) -> bool:
        return bool(self._last and not self._last.answer)

    def verdicts(self, faults: Collection[str], now: float) -> list[tuple[int, Verdict | None]]:
        """The latest parts' triggers and verdicts. Each is at its trigger modulo `SLOTS`."""
        parts = map(self._slots.get, range(SLOTS))
        return [(part.trigger or 0, self._verdict(part, faults, now)) if part else (0, None) for part in parts]

    def passages(self, faults: Collection[str], now: float) -> list[Passage]:
        """What the ejector is to do from now on. It lets a part by only if that passed before it got there."""
        sound, passages = not any(kind in STOPPING for kind in faults), []
        for ride in self._rides:
            if ride.end > now:
                answer = ride.part.answer if ride.part and not ride.part.withdrawn else None
                passes = bool(sound and answer and answer.verdict == "pass" and answer.given <= ride.start)
                passages.append(Passage(ride.start, ride.end, passes, (ride.part and ride.part.trigger) or 0))
        if self._settings.moves:
            passages.append(Passage(self._watched + (self._settings.eject_after or 0), math.inf, False))
        return passages
