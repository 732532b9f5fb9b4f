"""Measuring a stream's constant delay, by letting its camera film a screen that flashes.

The stream's own times cannot tell it. A camera's clock need not be set, and a recorder or proxy stamps frames anew.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.sources.base import UNKNOWN, Source

_LASTS_S = 0.6, 1.4  # each flash, at random, so that only one delay fits them all
_LAGS_S = np.arange(-0.3, 10, 0.02)  # a frame is dated early, so a quick stream's lag is below 0
_LIKENESS = 0.75  # the least correlation between the screen and the picture's brightness
_LEAST_FLASHES = 4
_MARGIN, _STEP_S = 1.2, 0.05


def measure_delay(stream: Source, show: Callable[[bool], object], seconds: float = 30) -> float:
    """The `delay` to set for a stream that was opened with none. `show` turns the screen white or black."""
    changes: list[float] = []
    show(False)
    with ThreadPoolExecutor(1) as pool, closing(stream):
        filming, end = pool.submit(_film, stream), time.monotonic() + seconds
        while time.monotonic() < end and not filming.done():
            time.sleep(random.uniform(*_LASTS_S))
            changes.append(time.monotonic())
            show(len(changes) % 2 == 1)
    return delay_of(changes, filming.result())


def _film(stream: Source) -> list[tuple[float, float]]:
    seen = []
    for frame in stream:
        if frame.fault:
            raise NcedgeError(frame.fault)
        if frame.image is not None and frame.taken != UNKNOWN:
            seen.append((frame.taken, float(frame.pixels()[::8, ::8].mean())))
    return seen


def delay_of(changes: Sequence[float], seen: Sequence[tuple[float, float]]) -> float:
    """The longest that a change took to show, with a margin.

    Args:
        changes: When the screen turned white, then black, and so on.
        seen: Each frame's time and brightness.
    """
    if len(seen) < 2 * _LEAST_FLASHES:
        raise NcedgeError("the stream's frames come too unevenly to be dated; give the camera a steady rate")
    times, brightness = np.array(seen).T
    with np.errstate(invalid="ignore", divide="ignore"):  # where nothing changes
        screens = np.searchsorted(changes, times - _LAGS_S[:, None]) % 2
        likeness = np.nan_to_num([np.corrcoef(screen, brightness)[0, 1] for screen in screens])
    starts = np.array(changes) + _LAGS_S[likeness.argmax()] - _LASTS_S[0] / 2
    delays = []
    for index, change in enumerate(changes[:-1]):
        first, last = np.searchsorted(times, starts[index : index + 2])
        if first > 0 and last < len(times):
            levels = brightness[first - 1 : last] * (-1) ** index
            shown = np.flatnonzero(levels - levels[0] > max(np.ptp(brightness) / 4, 0.8 * (levels.max() - levels[0])))
            delays.append(times[first - 1 + shown[0] if shown.size else last] - change)
    if likeness.max() < _LIKENESS or len(delays) < _LEAST_FLASHES:
        raise NcedgeError("the camera did not see the flashes; hold the screen still, and let it fill the picture")
    return round((math.ceil(_MARGIN * max(0, *delays) / _STEP_S) + 1) * _STEP_S, 2)
