"""When a camera's clock showed a time. There is no I/O here."""

from collections import deque

import numpy as np

_READINGS = 64


class CameraClock:
    """Readings of the clock, each between two of our own times.

    A frame's stamp is placed between the readings on either side. So the length of a tick, on which makes differ,
    need not be known, and a clock that drifts or is set does no lasting harm.
    """

    def __init__(self) -> None:
        self._readings: deque[tuple[int, float, float]] = deque(maxlen=_READINGS)

    def note(self, ticks: int, asked: float, answered: float) -> None:
        if self._readings and ticks <= self._readings[-1][0]:  # it was set back
            self._readings.clear()
        self._readings.append((ticks, asked, answered))

    def when(self, stamp: int | None) -> tuple[float, float] | None:
        """The earliest and the latest time of a stamp, or None if the clock was not seen to pass it."""
        if not (stamp and self._readings and self._readings[0][0] <= stamp <= self._readings[-1][0]):
            return None
        since, asked, answered = np.array([(ticks - stamp, *times) for ticks, *times in self._readings], float).T
        return float(np.interp(0, since, asked)), float(np.interp(0, since, answered))
