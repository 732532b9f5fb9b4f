"""The handshake as the numbers that a PLC reads. docs/plc.md explains each."""

import time

from ncedge.station.station import Station

REGISTERS = ("trigger", "busy", "answered", "verdict", "number", "score", "heartbeat", "fault", "warning", "product")
VERDICTS = {None: 0, "pass": 1, "reject": 2, "review": 3, "error": 4}
_FAULTS = ("camera", "record", "input", "timeout", "backend", "product", "station", "master")  # bits, from the lowest
_WARNINGS = ("broker", "archive", "drift")


def read_registers(station: Station) -> list[int]:
    state, products = station.handshake(), station.products
    return [
        state.trigger,
        int(state.busy),
        0 if state.busy else state.trigger,
        VERDICTS[state.verdict],
        (state.number or 0) % 65536,
        65535 if state.score is None else min(65535, round(1000 * state.score)),
        int(10 * time.monotonic()) % 65536,
        *(sum(1 << bit for bit, kind in enumerate(kinds) if kind in state.faults) for kinds in (_FAULTS, _WARNINGS)),
        0 if products.unselected else 1 + products.names.index(products.selected),
    ]
