"""The PLC's side, as a Modbus TCP server. docs/station.md has the register map.

A verdict belongs to one trigger. Registers are worked out when they are read, so there is no
moment at which they hold an earlier part's pass.
"""

import threading
import time
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from ncedge.errors import NcedgeError
from ncedge.sources.base import Frame
from ncedge.station.line import Entry, Station

REGISTERS = ("trigger", "busy", "answered", "verdict", "number", "score", "heartbeat", "fault", "warning")
VERDICTS = {None: 0, "pass": 1, "reject": 2, "review": 3, "error": 4}
_FAULTS = ("camera", "record", "input", "timeout")  # bits, from the lowest
_WARNINGS = ("broker", "archive", "drift")
_REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)


class Handshake:
    def __init__(self, station: Station, timeout_s: float, hold_s: float) -> None:
        self._station, self._timeout_s, self._hold_s = station, timeout_s, hold_s
        self._lock = threading.Lock()
        self._trigger, self._triggered_at = 0, 0.0
        self._answer: Entry | None = None
        station.listeners.append(self._offer)

    def trigger(self, value: int) -> None:
        """A new value withdraws the verdict, and unless it is 0 asks for the next. PLCs repeat their writes."""
        with self._lock:
            if value != self._trigger:
                self._trigger, self._triggered_at, self._answer = value, time.monotonic(), None

    def wants(self, frame: Frame) -> bool:
        """Whether a frame can answer the trigger: it was taken after it, and there is still time."""
        return self._waiting() and frame.taken >= self._triggered_at

    def _waiting(self) -> bool:
        in_time = time.monotonic() - self._triggered_at <= self._timeout_s
        return bool(self._trigger) and self._answer is None and in_time

    def _offer(self, entry: Entry) -> None:
        # Where there is a camera, an upload says nothing about the part in front of it.
        with self._lock:
            if self.wants(entry.frame) and (entry.from_source or self._station.source is None):
                self._answer = entry

    def registers(self) -> list[int]:
        now, faults = time.monotonic(), set(self._station.faults)
        with self._lock:
            trigger, busy, answer = self._trigger, self._waiting(), self._answer
        done = bool(trigger) and not busy
        verdict = answer.result.verdict if answer and now - answer.finished <= self._hold_s else None
        faults.discard("input")  # only this trigger's own input counts
        if done and (answer is None or verdict == "error"):
            faults.add("input" if answer else "timeout")
        if done and faults.intersection(_FAULTS):
            verdict = "error"
        if self._station.drift:
            faults.add("drift")
        score = answer.result.score if answer and verdict not in (None, "error") else None
        return [
            trigger,
            int(busy),
            trigger * done,
            VERDICTS[verdict],
            (answer.number or 0) % 65536 if answer else 0,
            65535 if score is None else min(65535, round(1000 * score)),
            int(10 * now) % 65536,
            *(sum(1 << bit for bit, kind in enumerate(kinds) if kind in faults) for kinds in (_FAULTS, _WARNINGS)),
        ]


async def start_modbus(handshake: Handshake, host: str, port: int) -> ModbusTcpServer:
    async def access(
        function: int, _start: int, address: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in _REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written:
            if (address, count) != (0, 1):
                return ExcCodes.ILLEGAL_ADDRESS
            handshake.trigger(written[0])
        registers[: len(REGISTERS)] = handshake.registers()
        return None

    block = SimData(0, count=len(REGISTERS), datatype=DataType.REGISTERS)
    server = ModbusTcpServer(SimDevice(0, block, action=access), address=(host, port))  # unit 0 answers as any unit
    if not await server.listen():
        raise NcedgeError(f"cannot listen for Modbus on {host}:{port}")
    return server
