"""The handshake as a Modbus TCP server."""

import struct
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from ncedge.errors import NcedgeError
from ncedge.station.plc.registers import REGISTERS, read_registers
from ncedge.station.settings import Address
from ncedge.station.station import Station

# The request lies in one block that ends with the trigger, so that a single write can carry all of it.
PRODUCT, SERIAL, TRIGGER = 20, range(21, 53), 53
_REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)


async def start_modbus(station: Station, address: Address) -> ModbusTcpServer:
    async def access(
        function: int, _start: int, first: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in _REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written:
            if (first, count) != (0, 1) and first < PRODUCT:
                return ExcCodes.ILLEGAL_ADDRESS
            registers[first : first + count] = written
            if first + count - 1 in (0, TRIGGER):
                station.trigger(written[-1], _serial(registers), _product(station, registers[PRODUCT]))
        registers[: len(REGISTERS)] = read_registers(station)
        registers[TRIGGER] = registers[0]
        return None

    block = SimData(0, count=TRIGGER + 1, datatype=DataType.REGISTERS)
    server = ModbusTcpServer(SimDevice(0, block, action=access), address=address)  # unit 0 answers as any unit
    if not await server.listen():
        raise NcedgeError(f"cannot listen for Modbus on {address.host}:{address.port}")
    return server


def _serial(registers: list[int]) -> str:
    """Two characters to a register, the first in the high byte, up to the first zero."""
    text = struct.pack(f">{len(SERIAL)}H", *registers[SERIAL.start : SERIAL.stop])
    return text.partition(b"\0")[0].decode(errors="backslashreplace").strip()


def _product(station: Station, number: int) -> str | None:
    names = station.products.names
    return [None, *names][number] if number <= len(names) else f"number {number}"
