"""Connections that the station makes itself, and makes again when they break."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Protocol

from ncedge.errors import describe
from ncedge.station.station import Station

_RETRY_S = 0.5
_FAREWELL_S = 2.0


class Link(Protocol):
    """A method that fails may raise anything."""

    def exchange(self) -> None:
        """Take the triggers that have come, and show the station's state."""

    def stop(self) -> None:
        """Show that the station is gone."""

    def close(self) -> None: ...


class Keeper:
    """Keeps one link going in a thread. While it is down, the station has the fault `plc`."""

    def __init__(self, station: Station, name: str, cycle_s: float, connect: Callable[[threading.Event], Link]) -> None:
        """`connect` gets an event with which its link can ask for an exchange at once."""
        self._station, self._name, self._cycle_s, self._connect = station, name, cycle_s, connect
        self._news, self._stopping = threading.Event(), threading.Event()
        station.faults.set("plc", f"{name}: not yet connected", name)
        station.listeners.append(lambda _: self._news.set())
        station.trigger_listeners.append(self._news.set)
        station.faults.listeners.append(self._news.set)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(self._connect(self._news)) as link:
                    self._serve(link)
            except Exception as error:
                self._station.faults.set("plc", f"{self._name}: {describe(error)}", self._name)
                self._station.withdraw(f"the connection to {self._name} was lost")
                self._stopping.wait(_RETRY_S)

    def _serve(self, link: Link) -> None:
        self._station.withdraw(f"there was no connection to {self._name}")
        while not self._stopping.is_set():
            self._news.clear()
            link.exchange()
            self._station.faults.set("plc", None, self._name)
            self._news.wait(self._cycle_s)
        with suppress(Exception):
            link.stop()

    def close(self) -> None:
        self._stopping.set()
        self._news.set()
        self._thread.join(_FAREWELL_S)
