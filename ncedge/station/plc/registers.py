"""The handshake as the 16-bit numbers that a PLC reads and writes. docs/plc.md explains each."""

import struct
import time
from collections.abc import Sequence

from ncedge.station.belt import SLOTS
from ncedge.station.gate import at_ejector
from ncedge.station.parts import Handshake
from ncedge.station.station import Station

REGISTERS = ("trigger", "busy", "answered", "verdict", "number", "score", "heartbeat", "fault", "warning", "product")
VERDICTS = {None: 0, "pass": 1, "reject": 2, "review": 3, "error": 4}
_FAULTS = ("camera", "record", "input", "timeout", "backend", "product", "station", "master", "plc")  # bits, from 0
_WARNINGS = ("broker", "archive", "drift")
MOST_PIECES = 30  # so that one Modbus request reads them all

# Where each block lies. The request ends with the trigger, so that a single write can carry all of it.
STATE = range(len(REGISTERS))
SPARE = 19
PRODUCT, SERIAL, TRIGGER = 20, range(21, 53), 53
REQUEST = range(PRODUCT, TRIGGER + 1)
BELT = range(60, 62 + 2 * SLOTS)
DETAILS = range(100, 104 + 4 * MOST_PIECES)
SIZE = DETAILS.stop

STOPPED = [1 << _FAULTS.index("station") if name == "fault" else 0 for name in REGISTERS]


def read_registers(station: Station, state: Handshake | None = None) -> list[int]:
    """The block `STATE`."""
    state, products = state or station.handshake(), station.products
    return [
        state.trigger,
        int(state.busy),
        state.answered,
        VERDICTS[state.verdict],
        (state.number or 0) % 65536,
        65535 if state.score is None else min(65535, round(1000 * state.score)),
        int(10 * time.monotonic()) % 65536,
        *(sum(1 << bit for bit, kind in enumerate(kinds) if kind in state.faults) for kinds in (_FAULTS, _WARNINGS)),
        0 if products.unselected else 1 + products.names.index(products.selected),
    ]


def read_details(state: Handshake) -> list[int]:
    """The block `DETAILS`. It names its trigger too, since it may reach a PLC apart from the state."""
    words = [state.answered, state.defect, len(state.pieces), sum(piece.verdict != "pass" for piece in state.pieces)]
    for piece in state.pieces[:MOST_PIECES]:
        place = (min(max(round(value), 0), 65535) for value in (piece.x, piece.y))
        words += [VERDICTS[piece.verdict], *place, round(100 * piece.angle) % 65536]
    return words + [0] * (len(DETAILS) - len(words))


def read_belt(station: Station) -> list[int]:
    """The block `BELT`, which is all zeros where there is none."""
    passages, verdicts = station.on_belt()
    leaving = at_ejector(passages, time.monotonic())
    words = [leaving.trigger, VERDICTS["pass" if leaving.passes else "reject"]] if leaving else [0, 0]
    words += [word for trigger, verdict in verdicts for word in (trigger, VERDICTS[verdict])]
    return words + [0] * (len(BELT) - len(words))


def parse_request(station: Station, words: Sequence[int], byte_order: str = ">") -> tuple[int, str, str | None]:
    """The trigger, the serial number and the product in the block `REQUEST`."""
    number, *characters, trigger = words
    text, names = struct.pack(f"{byte_order}{len(SERIAL)}H", *characters), station.products.names
    serial = text.partition(b"\0")[0].decode(errors="backslashreplace").strip()
    return trigger, serial, [None, *names][number] if number <= len(names) else f"number {number}"
