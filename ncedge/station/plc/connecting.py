"""Starting whichever of the PLC's connections the settings name."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from ncedge.errors import require
from ncedge.station.plc.links import Keeper
from ncedge.station.plc.modbus import start_modbus
from ncedge.station.plc.polling import Memory, Polling
from ncedge.station.settings import EthernetIpSettings, S7Settings, Settings
from ncedge.station.station import Station


def require_extras(settings: Settings) -> None:
    require(*(key.replace("_", "-") for key in ("opcua", "ethernet_ip", "s7", "gpio") if getattr(settings, key)))


def memory_opener(settings: EthernetIpSettings | S7Settings) -> Callable[[], Memory]:
    if isinstance(settings, S7Settings):
        from ncedge.station.plc.s7 import DataBlock

        return partial(DataBlock, settings)
    from ncedge.station.plc.ethernet_ip import Tag

    return partial(Tag, settings)


@asynccontextmanager
async def connected(station: Station) -> AsyncIterator[None]:
    settings = station.settings
    async with AsyncExitStack() as stack:
        if settings.opcua:
            from ncedge.station.plc.opcua import serving_opcua

            await stack.enter_async_context(serving_opcua(station, settings.opcua))
        if settings.modbus:
            stack.push_async_callback((await start_modbus(station, settings.modbus)).shutdown)
        if settings.belt:
            station.withdraw("the station was starting")
        if plc := settings.ethernet_ip or settings.s7:
            name, open_memory = f"the PLC at {plc.address.host}", memory_opener(plc)
            stack.callback(Keeper(station, name, plc.cycle, lambda _: Polling(station, open_memory())).close)
        if gpio := settings.gpio:
            from ncedge.station.plc.wires import CYCLE_S, Wires

            stack.callback(Keeper(station, str(gpio.chip), CYCLE_S, partial(Wires, station, gpio)).close)
        yield
