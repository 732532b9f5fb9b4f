"""The handshake as a Modbus TCP server."""

import asyncio
import logging
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from ncedge.errors import NcedgeError
from ncedge.station.plc.registers import (
    BELT,
    DETAILS,
    PRODUCT,
    SERIAL,
    SIZE,
    STATE,
    TRIGGER,
    parse_request,
    read_belt,
    read_details,
    read_registers,
)
from ncedge.station.plc.triggers import Triggers
from ncedge.station.settings import Address
from ncedge.station.station import Station

log = logging.getLogger(__name__)

_REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)


async def start_modbus(station: Station, address: Address) -> ModbusTcpServer:
    triggers, request = Triggers(station), [0] * (TRIGGER + 1)  # pymodbus writes over its own registers

    async def access(
        function: int, _start: int, first: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in _REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written:
            if (first, count) != (0, 1) and not PRODUCT <= first <= TRIGGER + 1 - count:
                return ExcCodes.ILLEGAL_ADDRESS
            request[first : first + count] = written
            if first + count - 1 in (0, TRIGGER):
                if triggers.write(*parse_request(station, [*request[PRODUCT:TRIGGER], written[-1]]), count > 1):
                    request[SERIAL.start : SERIAL.stop] = [0] * len(SERIAL)
                await triggers.recorded()
        state = station.handshake()
        registers[: STATE.stop] = read_registers(station, state)
        registers[PRODUCT : TRIGGER + 1] = [*request[PRODUCT:TRIGGER], registers[0]]
        if first + count > BELT.start:
            registers[BELT.start : BELT.stop] = read_belt(station)
            registers[DETAILS.start : DETAILS.stop] = read_details(state)
        return None

    block = SimData(0, count=SIZE, datatype=DataType.REGISTERS)
    server = _Server(SimDevice(0, block, action=access), address=address)  # unit 0 answers as any unit
    server.allowed = station.settings.modbus_allow
    if not await server.listen():
        raise NcedgeError(f"cannot listen for Modbus on {address.host}:{address.port}")
    return server


class _Server(ModbusTcpServer):
    allowed: Sequence[IPv4Network | IPv6Network]  # empty only on loopback, where all are

    def callback_new_connection(self) -> ServerRequestHandler:
        return _Connection(self, None, None, None)


class _Connection(ServerRequestHandler):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer, allowed = transport.get_extra_info("peername"), self.server.allowed
        if allowed and not (peer and any(ip_address(peer[0]) in network for network in allowed)):
            _tell_of_refusal(peer and peer[0])
            transport.close()  # before anything is read


@lru_cache(256)  # once, though a PLC tries again and again
def _tell_of_refusal(host: str) -> None:
    log.warning("Modbus: %s was refused, since it is not in modbus_allow", host)
