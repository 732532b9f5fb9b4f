"""How old the frame of a camera that runs freely may be. There is no I/O here."""

import math
from collections import deque
from itertools import pairwise
from statistics import median_high

from ncedge.errors import NcedgeError
from ncedge.sources.base import UNKNOWN

_WINDOW_S, _LEAST_FRAMES = 0.5, 4  # over which a stream must have been even
_GAP_S = 0.15  # beyond a frame's usual interval
_FASTEST, _SLOWEST = 0.9, 1.3  # shares of the usual interval
_MEMORY, _LEAST_SAMPLES = 40, 2  # windows, from which the usual interval is learned
_CLOCK_DRIFT = 1e-3  # of a camera's clock against ours; far more than a crystal's
_LOST = 0.02  # the share of its frames that a stream without stamps may lose, and not seem to fall behind
_LAG_S, _LAG_LASTS_S = 0.2, 5


class DriverClock:
    """Dates the frames of one connection to a USB camera. V4L2 stamps each on this machine's monotonic clock."""

    lagging = False

    def __init__(self) -> None:
        self.behind_s = 0.0  # how long the last frame waited to be read
        self._stamps: deque[float] = deque(maxlen=_LEAST_FRAMES)

    def taken(self, arrived: float, stamp: float | None, _starved_s: float = 0) -> float:
        """The earliest time of a frame, or UNKNOWN."""
        if not stamp or stamp > arrived:
            raise NcedgeError("its driver does not date its frames; give it as a GStreamer pipeline with a `delay`")
        self._stamps.append(stamp)
        self.behind_s = arrived - stamp
        intervals = [later - earlier for earlier, later in pairwise(self._stamps)]
        # The stamp tells when the data came. Exposing it, and reading the sensor, may each have taken an interval.
        return stamp - 2 * max(intervals) if intervals and min(intervals) > 0 else UNKNOWN


class Pace:
    """Dates the frames of a stream, by the rhythm in which they arrive.

    A camera takes frames evenly. A gap in their arrival therefore means that some may be held up on the way, and a
    burst means that those are coming now. A delay that never changes leaves no such trace, and has to be measured.
    """

    def __init__(self) -> None:
        self._intervals: deque[float] = deque(maxlen=_MEMORY)
        self._usual, self._quickest_start = 0.0, math.inf
        self.connect()

    def connect(self, now: float | None = None) -> "Pace":
        """Begin a connection. The usual interval stays, or a station that is short of time would learn its own."""
        self.behind_s = 0.0  # how much later than at its best the stream is
        self.lagging = False  # it has long seemed behind, and only a new connection can tell if frames were just lost
        self._window: deque[tuple[float, float | None]] = deque()
        self._sampled, self._lags_since = -math.inf, math.inf
        self._asked, self._connected, self._frames = now, math.inf, 0
        return self

    def taken(self, arrived: float, stamp: float | None = None, starved_s: float = 0) -> float:
        """The earliest time of a frame, or UNKNOWN. `stamp` is its time on the camera's clock, if it has one.

        A station that has lately had to wait for half an interval (`starved_s`) may itself be setting the pace.
        """
        window = self._window
        self._connected, self._frames = min(self._connected, arrived), self._frames + 1
        if window and stamp is not None and (former := window[-1])[1] is not None:
            self.behind_s = max(0, self.behind_s + (1 - _CLOCK_DRIFT) * (arrived - former[0]) - (stamp - former[1]))
        elif window and self._usual:
            # A backlog can move as evenly as the present, so it counts until frames have made up for it.
            lost = _LOST if self.behind_s <= _LAG_S else 0
            self.behind_s = max(0, self.behind_s + arrived - window[-1][0] - (1 + lost) * self._usual)
            self._lags_since = min(self._lags_since, arrived) if self.behind_s > _LAG_S else math.inf
            self.lagging = arrived - self._lags_since > _LAG_LASTS_S
        elif not window and stamp is None and self._asked is not None:  # the first frame may have waited too
            self._quickest_start = min(self._quickest_start, arrived - self._asked)
            self.behind_s = arrived - self._asked - self._quickest_start
        window.append((arrived, stamp))
        while len(window) > _LEAST_FRAMES and arrived - window[1][0] >= _WINDOW_S:
            window.popleft()
        (first, first_stamp), steps = window[0], len(window) - 1
        if len(window) < _LEAST_FRAMES or arrived - first < _WINDOW_S:
            return UNKNOWN

        mean = (arrived - first) / steps
        longest = max(later - earlier for (earlier, _), (later, _) in pairwise(window))
        if stamp is not None and first_stamp is not None:
            usual = (stamp - first_stamp) / steps
        else:
            typical = longest <= mean + _GAP_S and self.behind_s <= _LAG_S and starved_s < mean / 2
            usual = self._usual = self._usual_interval(arrived, mean if typical else None)
        if longest > usual + _GAP_S or not _FASTEST * usual <= mean <= _SLOWEST * usual:
            return UNKNOWN
        on_time = min(moment + (steps - index) * usual for index, (moment, _) in enumerate(window))
        return min(on_time, arrived - self.behind_s) - usual  # its exposure may have begun an interval before

    def _usual_interval(self, now: float, sample: float | None) -> float:
        """Sampled by time and not by frame, so that a burst weighs little. 0 until it is known."""
        known = len(self._intervals) >= _LEAST_SAMPLES
        # A stream that was held up from the start must not teach the pace at which it catches up.
        least = 0 if known else _FASTEST * (now - self._connected) / (self._frames - 1)
        if sample and sample >= least and now - self._sampled >= _WINDOW_S:
            self._intervals.append(sample)
            self._sampled = now
        return median_high(self._intervals) if len(self._intervals) >= _LEAST_SAMPLES else 0
