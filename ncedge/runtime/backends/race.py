"""Which of a quantised model's graphs is the fastest on this machine. They are timed once, and the answer is kept.

INT8 is not always it: some runtimes only simulate it, and others spend more on converting than they save.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np
from platformdirs import user_cache_path

from ncedge.formats.storage import json_digest, write_whole
from ncedge.runtime.backends.base import INPUT, Backend
from ncedge.runtime.bundle import Family

log = logging.getLogger(__name__)

SWITCH = "NCEDGE_TIME_GRAPHS"  # an environment variable; with 0, the first graph that passes the probes runs
_LEAST_LAPS, _MOST_LAPS, _ENOUGH_S = 3, 100, 1.0
_CLEAR_LEAD = 0.9  # of the favourite's time, so that noise does not make like machines choose differently


class Race:
    def __init__(self, family: Family, runtime: str, precisions: list[str]) -> None:
        """`runtime` names the library's version and the device. The favourite comes first in `precisions`."""
        self._family, self.order = family, precisions
        key = json_digest([runtime, precisions, *map(family.graph_checksum, family.precisions)])
        self._record = user_cache_path("ncedge") / "fastest" / key[:24]
        self._undecided = family.bundle.manifest.quantised and os.environ.get(SWITCH) != "0"
        with suppress(OSError, ValueError):
            if self._undecided and (known := self._record.read_text()) in precisions:
                self.order, self._undecided = list(dict.fromkeys([known, *precisions])), False

    def winner(self, proven: Iterator[Backend]) -> Backend | None:
        """The faster of the first two, which come in `order`. The other is closed, and no more are opened."""
        first = next(proven, None)
        if not (first and self._undecided and (second := next(proven, None))):
            return first
        winner = first
        try:
            ms = _best_ms([first, second], np.resize(self._family.probes()[INPUT], self._family.input_shape))
            winner = second if ms[1] < _CLEAR_LEAD * ms[0] else first
            times = f"{first.precision} takes {ms[0]:.1f} ms here and {second.precision} {ms[1]:.1f} ms"
            log.info("%s, so %s is used", times, winner.precision)
            with suppress(OSError):  # they are then timed at every start
                write_whole(self._record, winner.precision.encode())
        except BaseException:
            winner.close()
            raise
        finally:
            (second if winner is first else first).close()
        return winner


def _best_ms(backends: Sequence[Backend], frames: np.ndarray) -> list[float]:
    """They take turns and only each one's best lap counts, so that other work on the machine does not decide."""
    laps: list[list[float]] = []
    while len(laps) < _LEAST_LAPS or (len(laps) < _MOST_LAPS and np.sum(laps) < _ENOUGH_S):
        laps.append([_lap_s(backend, frames) for backend in backends])
    return (1000 * np.min(laps, axis=0)).tolist()


def _lap_s(backend: Backend, frames: np.ndarray) -> float:
    start = perf_counter()
    backend.run(frames)
    return perf_counter() - start
