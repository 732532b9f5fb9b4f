"""Which driver sees which camera."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from ipaddress import AddressValueError, IPv4Address

from ncedge.errors import NcedgeError, install_hint
from ncedge.sources.genicam.aravis import AravisLink
from ncedge.sources.genicam.link import Link, Listing
from ncedge.sources.settings import GENICAM, CameraSettings

_LINKS = {"pylon": "PylonLink", "gentl": "GenTLLink", "aravis": "AravisLink"}  # a maker's own software comes first
_searching = threading.Lock()  # a driver has one list of cameras, which each search replaces


def _drivers(name: str | None = None) -> list[str]:
    """With PYLON_CAMEMU set, only the emulated cameras are seen, so that a trial cannot take a line's camera."""
    return [name] if name else ["pylon"] if os.environ.get("PYLON_CAMEMU") else list(_LINKS)


def _seen(drivers: list[str], absent: list[str]) -> Iterator[tuple[Listing, type[Link], object]]:
    """Each driver searches only when the one before is exhausted. Why one cannot search is added to `absent`."""
    for name in drivers:
        try:
            kind = getattr(import_module(f"{__package__}.{name}"), _LINKS[name])
            yield from ((listing, kind, handle) for listing, handle in kind.cameras().items())
        except ImportError:
            absent.append(f"{name}: it is not installed; {install_hint('genicam')}")
        except NcedgeError as error:
            absent.append(f"{name}: {error}")


def list_cameras() -> tuple[list[Listing], list[str]]:
    """Each camera once, and why some drivers could not search."""
    found, absent = dict[str, Listing](), list[str]()
    with _searching:
        for listing, _, _ in _seen(_drivers(), absent):
            found.setdefault(listing.source, listing)
    return list(found.values()), absent


def open_link(settings: CameraSettings) -> Link:
    name, others, absent = str(settings.source).removeprefix(GENICAM).strip(), [], list[str]()
    with suppress(AddressValueError):
        if "aravis" in _drivers(settings.driver):
            return AravisLink(IPv4Address(name))
    with _searching:
        for listing, kind, handle in _seen(_drivers(settings.driver), absent):
            if listing.source == GENICAM + name:
                return kind(handle)
            others.append(listing.source)
    hint = f"those that are: {', '.join(dict.fromkeys(others))}" if others else "no other industrial camera is either"
    raise NcedgeError("; ".join(["it is not connected", hint, *(f"not searched with {why}" for why in absent)]))
