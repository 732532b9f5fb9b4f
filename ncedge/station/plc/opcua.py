"""The handshake as an OPC UA server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from asyncua import Node, Server, ua
from asyncua.common.callback import CallbackType

from ncedge.errors import NcedgeError, describe
from ncedge.station.plc.opcua_ranges import Ranges
from ncedge.station.plc.opcua_security import secured_server
from ncedge.station.plc.registers import REGISTERS, read_belt, read_details, read_registers
from ncedge.station.plc.triggers import Triggers
from ncedge.station.settings import OpcUaSettings
from ncedge.station.station import Station

NAMESPACE = "urn:ncedge:station"
_REFRESH_S, _BELT_REFRESH_S = 0.05, 0.01  # for subscribers; a read is always up to date


@asynccontextmanager
async def serving_opcua(station: Station, settings: OpcUaSettings) -> AsyncIterator[None]:
    server = await secured_server(settings, station.archive.folder / "opcua")
    nodes = _Nodes(station, server)
    await nodes.add()
    try:
        await server.start()
    except OSError as error:
        raise NcedgeError(f"cannot listen for OPC UA on {server.endpoint.netloc}: {describe(error)}") from None
    publisher = asyncio.create_task(nodes.keep_fresh())
    try:
        yield
    finally:
        publisher.cancel()
        await server.stop()


class _Nodes:
    def __init__(self, station: Station, server: Server) -> None:
        self._station, self._server, self._triggers = station, server, Triggers(station)
        self._nodes: dict[str, Node] = {}
        self._ranges: dict[str, Ranges] = {}
        self._shown: dict[str, Any] = {}
        self._news, self._refreshing = asyncio.Event(), asyncio.Lock()

    async def add(self) -> None:
        index = await self._server.register_namespace(NAMESPACE)
        folder = await self._server.nodes.objects.add_object(ua.NodeId("Station", index), f"{index}:Station")
        for name, value in (self._values() | {"NextSerial": "", "NextProduct": ""}).items():
            self._nodes[name] = await folder.add_variable(ua.NodeId(name, index), f"{index}:{name}", _variant(value))
            if isinstance(value, list):
                await self._nodes[name].write_value_rank(ua.ValueRank.OneDimension)
                await self._nodes[name].write_array_dimensions([len(value)])
                self._ranges[name] = Ranges(self._server, self._nodes[name], value)
        for name in ("Trigger", "NextSerial", "NextProduct"):
            await self._nodes[name].set_writable()
        self._server.subscribe_server_callback(CallbackType.PreWrite, self._before_write)
        self._server.subscribe_server_callback(CallbackType.PreRead, self._before_read)
        self._server.subscribe_server_callback(CallbackType.PostWrite, self._after_write)

    def _values(self) -> dict[str, Any]:
        """In the order of writing: a subscriber hears of the verdict before it hears whose it is."""
        state = self._station.handshake()
        registers = read_registers(self._station, state)
        values: dict[str, Any] = {name.title(): value for name, value in zip(REGISTERS, registers, strict=True)}
        return {"Details": read_details(state), "Belt": read_belt(self._station), "State": registers} | {
            name: values[name] for name in sorted(values, key=lambda name: name == "Answered")
        }

    async def _refresh(self) -> None:
        async with self._refreshing:
            for name, value in self._values().items():
                if self._shown.get(name) != value:
                    self._shown[name] = value
                    await self._set(name, value)

    async def _set(self, name: str, value: Any) -> None:
        await self._server.write_attribute_value(self._nodes[name].nodeid, ua.DataValue(_variant(value)))
        if name in self._ranges:
            await self._ranges[name].show(value)

    async def _before_read(self, event: Any, _: object) -> None:
        if event.is_external:
            for ranges in self._ranges.values():
                await ranges.redirect(event.request_params.NodesToRead)
            await self._refresh()

    async def _before_write(self, event: Any, _: object) -> None:
        """asyncua would take an array, or no value at all. It does refuse a Boolean, as BadTypeMismatch."""
        for write in event.request_params.NodesToWrite if event.is_external else ():
            given, status = write.Value.Value, write.Value.StatusCode
            if not given or given.is_array or write.IndexRange or (status and not status.is_good()):
                write.Value = ua.DataValue(ua.Variant(False))

    async def _after_write(self, event: Any, _: object) -> None:
        """After the whole request, so that it may hold the serial number and the trigger in any order."""
        writes = zip(event.request_params.NodesToWrite, event.response_params, strict=True)
        written = {write.NodeId: write.Value.Value.Value for write, status in writes if status.is_good()}
        if not event.is_external or (value := written.get(self._nodes["Trigger"].nodeid)) is None:
            return
        with_serial = self._nodes["NextSerial"].nodeid in written
        if self._triggers.write(value, self._text("NextSerial"), self._text("NextProduct"), with_serial):
            await self._set("NextSerial", "")
        self._shown.pop("Trigger", None)
        await self._refresh()
        await self._triggers.recorded()

    def _text(self, name: str) -> str:
        return str(self._server.read_attribute_value(self._nodes[name].nodeid).Value.Value or "").strip()

    async def keep_fresh(self) -> None:
        loop = asyncio.get_running_loop()

        def wake(_: object) -> None:
            loop.call_soon_threadsafe(self._news.set)

        refresh_s = _BELT_REFRESH_S if self._station.settings.belt else _REFRESH_S
        self._station.listeners.append(wake)
        try:
            while True:
                self._news.clear()
                await self._refresh()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._news.wait(), refresh_s)
        except Exception as error:
            self._station.faults.give_up("station", f"OPC UA has stopped: {describe(error)}")
        finally:
            self._station.listeners.remove(wake)


def _variant(value: str | int | list[int]) -> ua.Variant:
    return ua.Variant(value, ua.VariantType.String if isinstance(value, str) else ua.VariantType.UInt16)
