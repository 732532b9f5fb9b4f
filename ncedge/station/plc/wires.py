"""The handshake over digital inputs and outputs."""

import json
import math
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress

import gpiod

from ncedge.errors import NcedgeError, describe
from ncedge.station.gate import Passage
from ncedge.station.parts import STOPPING
from ncedge.station.plc.pins import Edge, Orders
from ncedge.station.settings import GpioSettings
from ncedge.station.station import Station

CYCLE_S = 0.05  # between signs of life; an edge, a verdict or a fault does not wait for it


def check_lines(settings: GpioSettings) -> str:
    """That they are there and free. None is driven."""
    try:
        chip = gpiod.Chip(str(settings.chip))
    except PermissionError:
        raise NcedgeError(f"{settings.chip} may not be opened; add this user to the group that owns it") from None
    except OSError as error:
        raise NcedgeError(f"{describe(error)}; `gpiodetect` lists the chips") from None
    with chip:
        for name, which in settings.lines.items():
            try:
                found = chip.get_line_info(which)
            except (OSError, ValueError):
                raise NcedgeError(f"there is no line {which} for `{name}`; `gpioinfo` lists the lines") from None
            if found.used:
                raise NcedgeError(f"line {which} for `{name}` is in use by {found.consumer}; end that, or take another")
        return f"{', '.join(settings.lines)} are free on {chip.get_info().label}"


class Wires:
    """A `Link`, through the process of `pins.py`."""

    def __init__(self, station: Station, settings: GpioSettings, news: threading.Event) -> None:
        check_lines(settings)
        command = [sys.executable, "-m", "ncedge.station.plc.pins", settings.model_dump_json()]
        self._pins = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._pins.stdin and self._pins.stdout
        self._station, self._orders, self._messages = station, self._pins.stdin, self._pins.stdout
        self._edges, self._edge = deque[Edge](), 0
        if refusal := json.loads(self._messages.readline() or '"its process did not start"'):
            self.close()
            raise NcedgeError(f"the lines cannot be used: {refusal}")
        if "trigger" in settings.lines:
            station.trigger(0)
        threading.Thread(target=self._listen, args=(news,), daemon=True).start()

    def _listen(self, news: threading.Event) -> None:
        with self._messages:
            for message in self._messages:
                self._edges.append(Edge(*json.loads(message)))
                news.set()

    def exchange(self) -> None:
        station = self._station
        while self._edges:
            self._edge, rising, when = self._edges.popleft()
            station.trigger((self._edge - 1) // 2 % 65535 + 1 if rising else 0, since=when)
        state = station.handshake()
        if station.noted:
            station.noted.result()  # `busy` rises only once the part is sure of a row
        ready = state.faults.isdisjoint(STOPPING)
        if station.settings.belt:
            orders = Orders(ready, state.busy, station.on_belt()[0])
        else:
            verdict = [Passage(-math.inf, math.inf, state.verdict == "pass")] if state.verdict else []
            orders = Orders(ready, state.busy, verdict, self._edge)
        try:
            self._orders.write(json.dumps(orders).encode() + b"\n")
            self._orders.flush()
        except BrokenPipeError:
            raise NcedgeError("the process that holds the lines has ended") from None

    def stop(self) -> None:
        """The end of the pipe says so."""

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._orders.close()
        self._pins.wait()
