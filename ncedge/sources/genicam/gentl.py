"""Cameras behind a GenTL producer: the `.cti` file that a maker's software installs.

It uses GenICam's own binding. Harvesters, which is built on that, closes every camera whenever it looks for one.
"""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from genicam import genapi, gentl

from ncedge.errors import NcedgeError, describe
from ncedge.sources.genicam.link import Buffer, Link, Listing, unpacked
from ncedge.sources.settings import GENICAM

_PATH = "GENICAM_GENTL64_PATH"
_SEARCH_MS = 500
_BUFFERS = 8
_ERRORS = (gentl.GenericException, genapi.GenericException)


@contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except (*_ERRORS, OSError, zipfile.BadZipFile) as error:
        message = str(error) if isinstance(error, _ERRORS) else describe(error)
        raise NcedgeError(re.split(r" : \w+Exception thrown| \(Message from the source: \)", message)[0]) from None


def _optional(thing: Any, name: str, otherwise: Any = None) -> Any:
    """A producer need not answer every question."""
    try:
        return getattr(thing, name)
    except gentl.GenericException:
        return otherwise


@cache
def _system(path: Path) -> tuple[Any, dict[str, Any]]:
    """A producer, and its open interfaces by id. A process can open each only once, so they stay open."""
    producer = gentl.GenTLProducer.create_producer()
    producer.open(str(path))
    (system := producer.create_system()).open()
    return system, {}


def _devices(path: Path) -> Iterator[Any]:
    system, interfaces = _system(path)
    system.update_interface_info_list(_SEARCH_MS)
    for info in system.interface_info_list:
        with suppress(gentl.GenericException):  # such as a port that is down, which must not hide the others
            if info.id_ not in interfaces:
                (interface := info.create_interface()).open()
                interfaces[info.id_] = interface
            interfaces[info.id_].update_device_info_list(_SEARCH_MS)
            yield from interfaces[info.id_].device_info_list


class _Registers(genapi.AbstractPort):
    """The camera's memory, which its features are made of."""

    def __init__(self, port: Any) -> None:
        super().__init__()
        self._port = port

    def get_access_mode(self) -> Any:
        return genapi.EAccessMode.RW

    def read(self, address: int, length: int) -> bytes:
        return self._port.read(address, length)[1]

    def write(self, address: int, data: bytes) -> None:
        self._port.write(address, data)


def _description(port: Any) -> str:
    """The XML that describes a camera's features. It lies in the camera or in a file, and may be zipped."""
    url = port.url_info_list[0].url
    if place := re.match(r"local:.*;(\w+);(\w+)", url, re.IGNORECASE):
        data = port.read(int(place[1], 16), int(place[2], 16))[1]
    else:
        data = Path(unquote(urlparse(url).path)).read_bytes()
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = archive.read(next(name for name in archive.namelist() if name.lower().endswith(".xml")))
    return data.rstrip(b"\0").decode("utf-8-sig", "replace")


class GenTLLink(Link):
    @staticmethod
    def cameras() -> dict[Listing, object]:
        folders = filter(None, os.environ.get(_PATH, "").split(os.pathsep))
        paths = [path.resolve() for folder in folders for path in sorted(Path(folder).glob("*.cti"))]
        found, failures = {}, []
        for path in paths:
            try:
                with _plainly():
                    for each in _devices(path):
                        serial = _optional(each, "serial_number") or each.id_
                        found[Listing(GENICAM + serial, each.vendor, each.model, each.tl_type)] = each
            except NcedgeError as error:
                failures.append(f"{path} does not work ({error})")
        if not found and (failures or not paths):
            raise NcedgeError("; ".join(failures) or f"{_PATH} names no folder with a .cti file")
        return dict(found)

    @_plainly()
    def __init__(self, handle: Any) -> None:
        self._running = ExitStack()
        with ExitStack() as opened:
            (device := handle.create_device()).open(gentl.DEVICE_ACCESS_FLAGS_LIST.DEVICE_ACCESS_EXCLUSIVE)
            _undo(opened, device.close)
            self._features, port = genapi.NodeMap(), device.remote_port
            self._features.load_xml_from_string(_description(port))
            self._features.connect(_Registers(port), port.name)
            _undo(opened, self._features.disconnect)
            self._stream = device.create_data_stream()
            self._stream.open(device.data_stream_ids[0])
            _undo(opened, self._stream.close)
            self._arrivals = gentl.EventManagerNewBuffer(
                self._stream.register_event(gentl.EVENT_TYPE_LIST.EVENT_NEW_BUFFER)
            )
            self._opened = opened.pop_all()

    def _node(self, feature: str, allows: Callable[[Any], bool]) -> Any:
        with suppress(genapi.LogicalErrorException):
            if allows(node := self._features.get_node(feature)):
                return node
        return None

    @_plainly()
    def get(self, feature: str) -> str | None:
        node = self._node(feature, genapi.is_readable)
        return None if node is None else node.to_string(IgnoreCache=True)

    @_plainly()
    def can_set(self, feature: str) -> bool:
        return self._node(feature, genapi.is_writable) is not None

    @_plainly()
    def set(self, feature: str, value: str) -> None:
        self._features.get_node(feature).from_string(value)

    @_plainly()
    def execute(self, command: str) -> None:
        self._features.get_node(command).execute()

    @_plainly()
    def start(self) -> None:
        stream, running = self._stream, self._running
        size = stream.payload_size if stream.defines_payload_size() else self._features.PayloadSize.value
        for index in range(max(_BUFFERS, _optional(stream, "buffer_announce_min", 0))):
            buffer = stream.announce_buffer(gentl.BufferToken(bytes(size), index))
            _undo(running, stream.revoke_buffer, buffer)
            stream.queue_buffer(buffer)
        _undo(running, self._arrivals.flush_event_queue)
        _undo(running, stream.flush_buffer_queue, gentl.ACQ_QUEUE_TYPE_LIST.ACQ_QUEUE_ALL_DISCARD)
        if self.can_set("TLParamsLocked"):
            self.set("TLParamsLocked", "1")
            _undo(running, self.set, "TLParamsLocked", "0")
        stream.start_acquisition(gentl.ACQ_START_FLAGS_LIST.ACQ_START_FLAGS_DEFAULT, -1)
        _undo(running, stream.stop_acquisition, gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
        self.execute("AcquisitionStart")
        _undo(running, self.execute, "AcquisitionStop")

    def stop(self) -> None:
        self._running.close()

    @_plainly()
    def receive(self, timeout_s: float) -> Buffer | None:
        try:
            self._arrivals.update_event_data(round(1000 * timeout_s))
        except gentl.TimeoutException:
            return None
        buffer = self._arrivals.buffer
        try:
            pixels = self._pixels(buffer) if buffer.is_complete() else None
            return Buffer(pixels, _optional(buffer, "frame_id"), _optional(buffer, "timestamp"))
        finally:
            self._stream.queue_buffer(buffer)

    def _pixels(self, buffer: Any) -> Any:
        """A frame with chunk data need not tell its shape, which is then the camera's."""
        features = self._features
        return unpacked(
            memoryview(buffer.raw_buffer)[
                _optional(buffer, "image_offset", 0) : _optional(buffer, "size_filled") or None
            ],
            _optional(buffer, "width") or features.Width.value,
            _optional(buffer, "height") or features.Height.value,
            _optional(buffer, "pixel_format") or features.PixelFormat.get_int_value(),
            _optional(buffer, "padding_x", 0),
        )

    def close(self) -> None:
        with suppress(NcedgeError), self._opened:
            self.stop()


def _undo(stack: ExitStack, step: Callable[..., object], *arguments: object) -> None:
    """The stack takes every such step, even after one has failed."""
    stack.callback(_plainly()(step), *arguments)
