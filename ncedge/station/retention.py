"""How old a part is, by a clock that nobody can set.

The machine's clock may be years out, so a row's time says nothing sure of its age. The station counts the seconds
that it has seen pass, and notes in the record from time to time which number it had reached.
"""

import time
from contextlib import suppress
from datetime import datetime

from ncedge.errors import NcedgeError
from ncedge.formats.record import Age, Record, timestamp

DAY_S = 86_400
_LONG_WEEKEND_S = 4 * DAY_S
_NOTE_EVERY_S = 3600


class Ages:
    def __init__(self, record: Record, shortest_s: float) -> None:
        """`shortest_s` is the shortest time for which anything must be kept."""
        self._record, self._note_every_s = record, min(_NOTE_EVERY_S, shortest_s / 100)
        self._unsaved = [] if (last := record.last_age()) else _from_times(record.last_of_each_day())
        last = last or (self._unsaved[-1] if self._unsaved else Age(0, 0, timestamp()))
        stop_s = _believed(last.time, timestamp(), min(_LONG_WEEKEND_S, shortest_s / 2))
        self._zero, self._next_note = time.monotonic() - last.seconds - stop_s, last.seconds

    def tick(self) -> None:
        if (seconds := self._seconds()) >= self._next_note:
            with suppress(NcedgeError):  # on a full disk the record raises the fault
                self._record.note_ages([*self._unsaved, Age(seconds, self._record.last_number, timestamp())])
                self._unsaved, self._next_note = [], seconds + round(self._note_every_s)

    def last_older_than(self, days: float | None) -> int:
        """The number up to which all parts are older than this. With None, 0."""
        return self._record.number_at(self._seconds() - DAY_S * days) if days else 0

    def _seconds(self) -> int:
        return round(time.monotonic() - self._zero)


def _from_times(days: list[tuple[int, str]]) -> list[Age]:
    """For a record of an older format, which has only its rows' times."""
    ages: list[Age] = []
    for number, moment in days:
        seconds = ages[-1].seconds + _believed(ages[-1].time, moment, _LONG_WEEKEND_S) if ages else 0
        ages.append(Age(seconds, number, moment))
    return ages


def _believed(start: str, end: str, longest_s: float) -> int:
    """The seconds between two readings of the machine's clock, or 0 if it may have been set between them."""
    seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    return int(seconds) if 0 < seconds <= longest_s else 0
