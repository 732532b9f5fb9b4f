"""The process that holds a station's I/O lines.

Linux leaves an output as it is when its owner dies or hangs. So this small process owns them, and drops `ready` and
`pass` when the station falls silent or its pipe closes. It also times the ejector, however busy the station is.

Both ways, a message is a line of JSON. It reads `Orders`. It writes null once it has the lines, or else the reason
why not, and then an `Edge` for each change of the trigger.
"""

import json
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import gpiod
from gpiod import line

from ncedge.errors import describe
from ncedge.station.gate import Passage, at_ejector

_SILENCE_S = 0.5
_DEBOUNCE = timedelta(milliseconds=1)


class Edge(NamedTuple):
    number: int  # Linux counts them from 1, even those that it could not deliver
    rising: bool
    time: float  # as `time.monotonic()`


class Orders(NamedTuple):
    ready: bool = False
    busy: bool = False
    passages: Sequence[Passage] = ()
    edge: int | None = None  # if given, the passages hold only until the edge after this one


def levels(orders: Orders, heard: float, edge: int, now: float) -> dict[str, bool]:
    """The outputs, given when the `orders` were `heard` and the number of the last edge."""
    alive = now < heard + _SILENCE_S
    leaving = at_ejector(orders.passages, now) if orders.edge in (None, edge) else None
    passes = bool(alive and leaving and leaving.passes)
    return {
        "ready": alive and orders.ready,
        "busy": alive and orders.busy,
        "pass": passes,
        "reject": bool(leaving) and not passes,
    }


def _request(chip: str, lines: dict[str, str], active_low: list[str]) -> gpiod.LineRequest:
    config: dict[Any, gpiod.LineSettings | None] = {}
    for name, which in lines.items():
        settings = config[which] = gpiod.LineSettings(line.Direction.OUTPUT, active_low=name in active_low)
        if name == "trigger":
            settings.direction, settings.edge_detection = line.Direction.INPUT, line.Edge.BOTH
            settings.debounce_period = _DEBOUNCE
    return gpiod.request_lines(chip, config, consumer="ncedge", event_buffer_size=256)


def _show(request: gpiod.LineRequest, lines: dict[str, str], wanted: dict[str, bool]) -> None:
    values = {True: line.Value.ACTIVE, False: line.Value.INACTIVE}
    request.set_values({lines[name]: values[level] for name, level in wanted.items() if name in lines})


def _serve(request: gpiod.LineRequest, lines: dict[str, str]) -> None:
    orders, heard, edge, unread, shown = Orders(), 0.0, 0, b"", None
    while True:
        now = time.monotonic()
        if (wanted := levels(orders, heard, edge, now)) != shown:
            _show(request, lines, shown := wanted)
        changes = [heard + _SILENCE_S, now + 1, *(moment for each in orders.passages for moment in each[:2])]
        readable, _, _ = select.select([0, request.fd], [], [], min(each for each in changes if each > now) - now)
        for event in request.read_edge_events() if request.fd in readable else ():
            edge = event.line_seqno
            _say(Edge(edge, event.event_type == event.Type.RISING_EDGE, event.timestamp_ns / 1e9))
        if 0 in readable:
            if not (data := os.read(0, 1 << 16)):
                return
            *messages, unread = (unread + data).split(b"\n")
            if messages:
                ready, busy, passages, until = json.loads(messages[-1])
                orders, heard = Orders(ready, busy, [Passage(*each) for each in passages], until), time.monotonic()


def _say(message: object) -> None:
    os.write(1, json.dumps(message).encode() + b"\n")


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # it ends with the station, and not before
        signal.signal(ending, signal.SIG_IGN)
    os.set_blocking(1, False)  # it must never wait for a station that hangs
    settings = json.loads(sys.argv[1])
    try:
        request = _request(settings["chip"], settings["lines"], settings["active_low"])
    except (OSError, ValueError) as error:
        _say(describe(error))
        return
    with request:
        try:
            _say(None)
            _serve(request, settings["lines"])
        except (BrokenPipeError, BlockingIOError):
            pass
        finally:
            _show(request, settings["lines"], levels(Orders(), 0, 0, 0))


if __name__ == "__main__":
    main()
