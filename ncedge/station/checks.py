"""Trying everything that a station file names, without starting the station."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ncedge.errors import NcedgeError, describe, require
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import read_manifest
from ncedge.sources.checking import check_camera
from ncedge.station.certificates import for_tls
from ncedge.station.crossings import require_pieces
from ncedge.station.mqtt import check_broker
from ncedge.station.plc.connecting import memory_opener
from ncedge.station.plc.polling import check_memory
from ncedge.station.server import listen, require_token
from ncedge.station.settings import Address, EthernetIpSettings, GpioSettings, S7Settings, Settings


def check_station(settings: Settings) -> dict[str, tuple[bool, str]]:
    """By the file's key: whether it works, and what was found or what to mend."""
    found = {}
    for name, check in _checks(settings):
        try:
            found[name] = True, check()
        except Exception as error:
            found[name] = False, describe(error)
    return found


def _checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    if not settings.products:
        yield "products", _no_products
    for product, bundles in settings.products.items():
        for view, folder in bundles.items():
            yield f"products.{product}.{view}", partial(_bundle, folder, settings)
    for view, camera in settings.cameras.items():
        yield f"cameras.{view}", partial(check_camera, camera, settings.stall, settings.triggered)
    yield "data", partial(_writable, settings.data)
    yield "port", partial(_http, settings)
    if settings.modbus:
        yield "modbus", partial(_free, settings.modbus)
    if settings.opcua:
        yield "opcua", partial(_opcua, settings)
    if settings.ethernet_ip:
        yield "ethernet_ip", partial(_controller, "ethernet-ip", settings.ethernet_ip)
    if settings.s7:
        yield "s7", partial(_controller, "s7", settings.s7)
    if settings.gpio:
        yield "gpio", partial(_wires, settings.gpio)
    if settings.mqtt:
        yield "mqtt", partial(check_broker, settings.mqtt)


def _no_products() -> str:
    raise NcedgeError("there are none; name each product, with a bundle for each camera")


def _bundle(folder: Path, settings: Settings) -> str:
    manifest = read_manifest(folder, BundleManifest)
    if settings.belt and settings.belt.moves:
        require_pieces(manifest, folder)
    return f"{folder} is intact, and knows {', '.join(each.name for each in manifest.products)}"


def _writable(folder: Path) -> str:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise NcedgeError(f"{nearest} is no folder that this user can write to; change its owner, or `data`")
    return f"{folder} can be written"


def _free(address: Address) -> str:
    try:
        listen(*address).close()
    except NcedgeError as error:
        raise NcedgeError(f"{error}; stop a station that is running, or take a free port on this machine") from None
    return f"{address.host}:{address.port} is free to listen on"


def _http(settings: Settings) -> str:
    require_token(settings)
    if settings.certificate:
        for_tls(settings)
    return _free(Address(settings.host, settings.port))


def _opcua(settings: Settings) -> str:
    require("opcua")
    from ncedge.station.plc.opcua_security import secured_server

    assert settings.opcua
    with TemporaryDirectory() as scratch:  # for the certificate that it would make
        asyncio.run(secured_server(settings.opcua, Path(scratch)))
    return _free(settings.opcua.address)


def _controller(extra: str, settings: EthernetIpSettings | S7Settings) -> str:
    require(extra)
    with closing(memory_opener(settings)()) as memory:
        check_memory(memory)
    place = f"DB{settings.db}" if isinstance(settings, S7Settings) else f"the tag {settings.tag}"
    return f"{place} at {settings.address.host} can be read and written"


def _wires(settings: GpioSettings) -> str:
    require("gpio")
    from ncedge.station.plc.wires import check_lines

    return check_lines(settings)
