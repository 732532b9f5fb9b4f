"""The handshake in a PLC's own memory, which the station reads and writes as a client."""

import math
import time
from collections.abc import Sequence
from typing import Protocol

from ncedge.station.plc import registers
from ncedge.station.plc.registers import BELT, DETAILS, REQUEST, SIZE, SPARE, STATE
from ncedge.station.station import Station


class Memory(Protocol):
    """The registers, under their Modbus numbers. A method that fails raises an `NcedgeError` with the remedy."""

    byte_order: str  # of the two characters in a register, as `struct` writes it

    def read(self, block: range) -> list[int]: ...
    def write(self, first: int, words: Sequence[int]) -> None: ...
    def close(self) -> None: ...


def check_memory(memory: Memory) -> None:
    """That all of it is there and can be written. This disturbs neither the PLC nor a running station."""
    memory.write(SPARE, memory.read(range(SIZE))[SPARE : SPARE + 1])


class Polling:
    """A `Link`."""

    def __init__(self, station: Station, memory: Memory) -> None:
        self._station, self._memory = station, memory
        self._trigger, self._looked = 0, -math.inf  # what the last look found, and when it began
        self._shown: dict[int, list[int]] = {}

    def exchange(self) -> None:
        self._take_request()
        station, state = self._station, self._station.handshake()
        if station.noted:
            station.noted.result()  # the PLC sees its trigger taken only once its part is sure of a row
        self._show(
            {
                DETAILS.start: registers.read_details(state),
                BELT.start: registers.read_belt(station),
                STATE.start: registers.read_registers(station, state),  # last, so that its details are there
            }
        )

    def _take_request(self) -> None:
        began, words = time.monotonic(), self._memory.read(REQUEST)
        if self._looked == -math.inf or words[-1] != self._trigger:
            words = self._memory.read(REQUEST)  # the PLC's program may have changed it during the first read
            self._trigger, serial, product = registers.parse_request(self._station, words, self._memory.byte_order)
            refusal = "the trigger came while the station was not connected" if self._looked == -math.inf else None
            if not self._station.settings.triggers_itself:
                self._station.trigger(self._trigger, serial, product, self._looked, refusal)
        self._looked = self._station.plc_heard = began

    def _show(self, blocks: dict[int, list[int]]) -> None:
        """All of them at each heartbeat, in case the PLC has cleared them."""
        everything = blocks[STATE.start] != self._shown.get(STATE.start)
        for first, words in blocks.items():
            if words != self._shown.get(first) or (everything and any(words)):
                self._memory.write(first, words)
        self._shown = blocks

    def stop(self) -> None:
        self._show({STATE.start: registers.STOPPED, BELT.start: [0] * len(BELT), DETAILS.start: [0] * len(DETAILS)})

    def close(self) -> None:
        self._memory.close()
