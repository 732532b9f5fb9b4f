"""A station's threads, and the watch on them. A station that cannot judge must say so."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ncedge.errors import NcedgeError, describe
from ncedge.formats.record_search import Search, find_parts
from ncedge.station.station import Station

_TICK_S = 0.02  # between looks for a trigger whose time is up
_UPKEEP_S = 1.0
_TIDY_S = 10.0
_RETRIES = 3  # of a broken backend, one at each upkeep
_HANGS_FOR_GOOD = 3  # times the setting `hang`


class Supervisor:
    def __init__(self, station: Station) -> None:
        self._station, self._stopping = station, threading.Event()
        jobs: dict[str, Callable[[], None]] = {
            "the clock": self._keep_time,
            "the backend's watch": self._retry_backends,
            "the tidying": self._tidy,
            **{f"the reader of {view}": partial(station.follow, view) for view in station.sources},
        }
        self._threads = [threading.Thread(target=self._run, args=job, daemon=True) for job in jobs.items()]
        for thread in self._threads:
            thread.start()

    def _run(self, name: str, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self._station.faults.give_up("station", f"{name} has stopped: {describe(error)}")

    def _keep_time(self) -> None:
        while not self._stopping.wait(_TICK_S):
            self._station.archive.check()
            self._station.check_plc()
            self._station.settle()

    def _retry_backends(self) -> None:
        """After some of CUDA's errors, nothing runs again in the same process."""
        failures = 0
        while not self._stopping.wait(_UPKEEP_S):
            wrong = self._station.products.retry_backends()
            failures = failures + 1 if wrong else 0
            if wrong and failures >= _RETRIES:
                self._station.faults.give_up("backend", wrong)

    def _tidy(self) -> None:
        with suppress(NcedgeError):  # reads all that a search needs into the system's cache, before anyone waits for it
            find_parts(self._station.archive.folder, Search(serial_contains="no such serial number"), 1)
        while not self._stopping.wait(_TICK_S if self._station.archive.tidy() else _TIDY_S):
            pass

    def check_for_hangs(self) -> None:
        """Call this from a thread that does none of the station's work."""
        station, patience = self._station, self._station.settings.hang
        for kind, what, since in (
            ("backend", "an inspection", station.products.busy_since),
            ("record", "a write to the record", station.recording_since),
        ):
            taken = time.monotonic() - since if since else 0
            station.faults.set(kind, f"{what} has taken more than {patience:g} s" if taken > patience else None, "hang")
            if taken > _HANGS_FOR_GOOD * patience:
                station.faults.give_up(kind, f"{what} hangs")

    def close(self) -> None:
        self._stopping.set()
        self._station.faults.listeners.clear()  # the cameras' ends are no news
        for source in self._station.sources.values():
            source.close()
        for thread in self._threads:
            thread.join(10)
