"""GigE Vision and USB3 Vision cameras of any make, through the system's Aravis 0.8.

It is called through ctypes, because its Python binding has to be compiled on the station.
"""

import ctypes
import re
import socket
from contextlib import ExitStack, suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from ipaddress import IPv4Address
from typing import Any

from ncedge.errors import NcedgeError, describe
from ncedge.sources.genicam.link import Buffer, Link, Listing, unpacked
from ncedge.sources.settings import GENICAM

_BUFFERS = 8
_CONTROL_PORT = 3956
_READ_ONLY, _WRITE_ONLY = 0, 1  # ArvGcAccessMode
_BOOLEANS = {"true": "true", "1": "true", "false": "false", "0": "false"}
_NUMBER = re.compile(r"[-+]?(0x[\da-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE)


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libaravis-0.8.so.0")
    except OSError:
        raise NcedgeError("it is not installed; on Debian or Ubuntu, run: sudo apt install libaravis-0.8-0") from None


def _call(result: Any, name: str, *arguments: Any) -> Any:
    """A function of Aravis or GLib that gives this C type. Text is given as `str`, and an object as `c_void_p`."""
    (function := _library()[name]).restype = result
    value = function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    if result is c_void_p:
        return value and c_void_p(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _checked(result: Any, name: str, *arguments: Any) -> Any:
    """One whose last argument takes an error."""
    error = POINTER(_Error)()
    value = _call(result, name, *arguments, byref(error))
    if error:
        message = error.contents.message.decode(errors="replace")
        _call(None, "g_error_free", error)
        raise NcedgeError(message)
    return value


def _open_at(address: IPv4Address) -> Any:
    """With no search, so that it works across a router and asks no other device."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((str(address), _CONTROL_PORT))  # sends nothing
            ends = route.getsockname()[0], str(address)
    except OSError as error:
        raise NcedgeError(f"it cannot be reached: {describe(error)}") from None
    with ExitStack() as stack:
        addresses = [_call(c_void_p, "g_inet_address_new_from_string", each) for each in ends]
        for each in addresses:
            stack.callback(_call, None, "g_object_unref", each)
        try:
            return _checked(c_void_p, "arv_gv_device_new", *addresses)
        except NcedgeError as error:
            raise NcedgeError(f"no camera answers there; check its power, cable and address ({error})") from None


class AravisLink(Link):
    @staticmethod
    def cameras() -> dict[Listing, object]:
        _call(None, "arv_update_device_list")
        found = {}
        for index in range(_call(c_int, "arv_get_n_devices")):
            facts = ("id", "serial_nbr", "vendor", "model", "protocol")
            key, serial, *rest = (_call(c_char_p, f"arv_get_device_{fact}", index) or "" for fact in facts)
            found[Listing(GENICAM + serial, *rest)] = key
        return dict(found)

    def __init__(self, handle: object) -> None:
        self._stream, self._ticks_per_s = None, 10**9
        is_address = isinstance(handle, IPv4Address)
        self._device = _open_at(handle) if is_address else _checked(c_void_p, "arv_open_device", handle)  # type: ignore[arg-type]
        try:
            _call(None, "arv_device_set_range_check_policy", self._device, 1)  # or a width of 9000 is sent as it is
            if _call(c_int, "g_type_check_instance_is_a", self._device, _call(c_void_p, "arv_gv_device_get_type")):
                if not _call(c_int, "arv_gv_device_is_controller", self._device):
                    raise NcedgeError("another program is using it")
                self._ticks_per_s = 0
                with suppress(NcedgeError):  # it has no clock
                    self._ticks_per_s = _checked(c_uint64, "arv_gv_device_get_timestamp_tick_frequency", self._device)
        except BaseException:
            self.close()
            raise

    def _node(self, feature: str, barred: int) -> Any:
        node = _call(c_void_p, "arv_device_get_feature", self._device, feature)
        there = node and all(
            _checked(c_int, f"arv_gc_feature_node_is_{is_}", node) for is_ in ("implemented", "available")
        )
        return node if there and _call(c_int, "arv_gc_feature_node_get_actual_access_mode", node) != barred else None

    def get(self, feature: str) -> str | None:
        node = self._node(feature, _WRITE_ONLY)
        return node and _checked(c_char_p, "arv_gc_feature_node_get_value_as_string", node)

    def can_set(self, feature: str) -> bool:
        return bool(node := self._node(feature, _READ_ONLY)) and not _checked(
            c_int, "arv_gc_feature_node_is_locked", node
        )

    def set(self, feature: str, value: str) -> None:
        former = self.get(feature) or ""  # Aravis would take any text that it cannot read for 0 or false
        if former in ("true", "false") and not (value := _BOOLEANS.get(value.lower(), "")):
            raise NcedgeError("it must be true or false")
        node = _call(c_void_p, "arv_device_get_feature", self._device, feature)
        is_text = _call(c_int, "g_type_check_instance_is_a", node, _call(c_void_p, "arv_gc_string_get_type"))
        if _NUMBER.fullmatch(former) and not (is_text or _NUMBER.fullmatch(value)):
            raise NcedgeError("it must be a number")
        _checked(None, "arv_gc_feature_node_set_value_from_string", node, value)

    def execute(self, command: str) -> None:
        _checked(None, "arv_device_execute_command", self._device, command)

    def start(self) -> None:
        size = _checked(c_uint64, "arv_device_get_integer_feature_value", self._device, "PayloadSize")
        self._stream = _checked(c_void_p, "arv_device_create_stream", self._device, None, None)
        if not self._stream:
            raise NcedgeError("it offers no stream")
        for _ in range(_BUFFERS):
            _call(None, "arv_stream_push_buffer", self._stream, _call(c_void_p, "arv_buffer_new", c_size_t(size), None))
        self.execute("AcquisitionStart")

    def stop(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            try:
                self.execute("AcquisitionStop")
            finally:
                _call(None, "g_object_unref", stream)

    def receive(self, timeout_s: float) -> Buffer | None:
        buffer = _call(c_void_p, "arv_stream_timeout_pop_buffer", self._stream, c_uint64(round(1e6 * timeout_s)))
        if not buffer:
            return None
        try:
            pixels = None if _call(c_int, "arv_buffer_get_status", buffer) else _pixels(buffer)
            ticks = _call(c_uint64, "arv_buffer_get_timestamp", buffer) * self._ticks_per_s // 10**9
            return Buffer(pixels, _call(c_uint64, "arv_buffer_get_frame_id", buffer), ticks)
        finally:
            _call(None, "arv_stream_push_buffer", self._stream, buffer)

    def close(self) -> None:
        with suppress(NcedgeError):
            self.stop()
        device, self._device = self._device, None
        if device:
            _call(None, "g_object_unref", device)


def _pixels(buffer: c_void_p) -> Any:
    address = _call(c_void_p, "arv_buffer_get_data", buffer, byref(size := c_size_t()))
    data = memoryview((ctypes.c_char * size.value).from_address(address.value))
    width, height, code = (
        _call(c_uint32, f"arv_buffer_get_image_{fact}", buffer) for fact in ("width", "height", "pixel_format")
    )
    return unpacked(data, width, height, code)
