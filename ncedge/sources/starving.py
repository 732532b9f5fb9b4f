"""Whether this process gets to run when it wants to. If not, the times that it notes are its own and no camera's."""

import threading
import time
from collections import deque
from itertools import pairwise

_TICK_S, _TICKS = 0.02, 32  # they span a little more than the time over which a stream's rate is sampled


class Starvation:
    """A thread that only sleeps, and notes how late it wakes."""

    def __init__(self) -> None:
        self._ticks, self._closed = deque([time.monotonic()], maxlen=_TICKS), threading.Event()
        threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self) -> None:
        while not self._closed.wait(_TICK_S):
            self._ticks.append(time.monotonic())

    def longest_s(self) -> float:
        """The longest that it has lately had to wait for the processor or the interpreter."""
        moments = [*self._ticks.copy(), time.monotonic()]
        return max(0, *(later - earlier - _TICK_S for earlier, later in pairwise(moments)))

    def close(self) -> None:
        self._closed.set()
