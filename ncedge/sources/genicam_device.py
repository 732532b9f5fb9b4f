"""One connection to a GigE Vision or USB3 Vision camera, through pypylon."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
from pypylon import genicam, pylon

from ncedge.errors import ImageError, NcedgeError
from ncedge.sources.settings import GENICAM, PIXEL_FORMAT, CameraSettings

_NO_ID = 2**64 - 1
_LAST_GIGE_ID = 65535  # which 1 follows
_CLOCKS = {"TimestampLatch": "TimestampLatchValue", "GevTimestampControlLatch": "GevTimestampValue"}
_OTHER_TRIGGERS = ("FrameBurstStart", "AcquisitionStart")


class Listing(NamedTuple):
    source: str
    maker: str
    model: str
    connection: str


def _connected() -> list[Any]:
    """With PYLON_CAMEMU set, only the emulated cameras, so that a trial cannot take a line's camera."""
    wanted = pylon.DeviceInfo()
    if os.environ.get("PYLON_CAMEMU"):
        wanted.SetDeviceClass("BaslerCamEmu")
    with _plainly():
        return list(pylon.TlFactory.GetInstance().EnumerateDevices([wanted]))


def list_cameras() -> list[Listing]:
    return [
        Listing(GENICAM + each.GetSerialNumber(), each.GetVendorName(), each.GetModelName(), each.GetDeviceClass())
        for each in _connected()
    ]


@contextmanager
def _plainly(doing: str = "") -> Iterator[None]:
    try:
        yield
    except genicam.GenericException as error:
        message = re.split(r" : \w+Exception thrown", str(error))[0]
        raise NcedgeError(f"{doing}: {message}" if doing else message) from None


class Device:
    """A camera that takes one frame for each trigger. Every failure is an `NcedgeError`."""

    def __init__(self, settings: CameraSettings) -> None:
        serial = str(settings.source).removeprefix(GENICAM).strip()
        if not (found := [each for each in _connected() if each.GetSerialNumber() == serial]):
            raise NcedgeError("it is not connected; `ncedge cameras` lists those that are")
        with _plainly():
            self.camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateDevice(found[0]))
        self._last_id: int | None = None
        self._stamp = 0  # of the last frame's exposure, in the camera's ticks
        try:
            with _plainly():
                self.camera.Open()
                self._configure(settings)
            self.restart()
        except BaseException:
            self.close()
            raise

    def _node(self, *names: str) -> Any:
        """The first of these features that can be set. Older GigE cameras have names of their own."""
        nodes = (self.camera.GetNodeMap().GetNode(name) for name in names)
        return next((node for node in nodes if node.IsWritable()), None)

    def _set(self, value: object, *names: str) -> None:
        if (node := self._node(*names)) is None:
            raise NcedgeError(f"it has no feature {names[0]} that can be set")
        with _plainly(f"it does not take {names[0]} {value}"):
            node.FromString(f"{value:.12g}" if isinstance(value, float) else str(value))

    def _configure(self, settings: CameraSettings) -> None:
        if settings.pixel_format:
            self._set(settings.pixel_format, "PixelFormat")
        if settings.size:
            for pixels, name in zip((0, 0, *settings.size), ("OffsetX", "OffsetY", "Width", "Height"), strict=True):
                self._set(pixels, name)
        for value, automatic, names in (
            (settings.exposure, "ExposureAuto", ("ExposureTime", "ExposureTimeAbs")),
            (settings.gain, "GainAuto", ("Gain", "GainRaw")),
        ):
            if value is not None:
                if self._node(automatic) is not None:
                    self._set("Off", automatic)
                self._set(value, *names)
        if settings.rate:
            self._set("true", "AcquisitionFrameRateEnable")
            self._set(settings.rate, "AcquisitionFrameRate", "AcquisitionFrameRateAbs")
        for selector in set(_OTHER_TRIGGERS).intersection(self.camera.TriggerSelector.Symbolics):
            self._set(selector, "TriggerSelector")
            self._set("Off", "TriggerMode")
        self._set("FrameStart", "TriggerSelector")
        self._set("On", "TriggerMode")
        self._set("Software" if settings.software_triggered else settings.trigger, "TriggerSource")
        for name, text in settings.features.items():
            self._set(text, name)
        self._set("FrameStart", "TriggerSelector")
        if self.camera.TriggerMode.Value != "On":
            raise NcedgeError("its TriggerMode must stay On")
        if not (known := PIXEL_FORMAT.fullmatch(pixel_format := self.camera.PixelFormat.Value)):
            raise NcedgeError(
                f"its pixel format is {pixel_format}; set pixel_format to the likes of Mono8 or BayerRG12"
            )
        self._conversion = _conversion(known["tile"], known["order"])

    def restart(self) -> None:
        """Throw away every frame that is on its way."""
        with _plainly():
            self.camera.StopGrabbing()
            self.camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
        self._last_id = None

    def wait_until_ready(self, timeout_s: float) -> None:
        with _plainly():
            if self.camera.CanWaitForFrameTriggerReady():
                self.camera.WaitForFrameTriggerReady(round(1000 * timeout_s), pylon.TimeoutHandling_ThrowException)

    def fire(self) -> None:
        with _plainly():
            self.camera.ExecuteSoftwareTrigger()

    def receive(self, timeout_s: float) -> np.ndarray | None:
        """The next frame, or None if there is none in time. An `ImageError` if it is not whole or not the next."""
        with _plainly():
            if self.camera.IsCameraDeviceRemoved():
                raise NcedgeError("the connection is lost")
            result = self.camera.RetrieveResult(round(1000 * timeout_s), pylon.TimeoutHandling_Return)
            if not result.IsValid():
                return None
            with result:
                former, self._last_id, self._stamp = self._last_id, result.BlockID, result.TimeStamp
                if not result.GrabSucceeded():
                    raise ImageError(f"the frame is incomplete: {result.ErrorDescription}")
                if not follows(former, result.BlockID):
                    raise ImageError(f"frames were skipped: the camera sent {result.BlockID} after {former}")
                pixels = result.Array
        return pixels if self._conversion is None else cv2.cvtColor(pixels, self._conversion)

    def _read(self, *names: str) -> float | None:
        nodes = (self.camera.GetNodeMap().GetNode(name) for name in names)
        return next((node.Value for node in nodes if node.IsReadable()), None)

    def exposed(self, absent: float) -> float:
        """The earliest time at which the last frame's exposure began. At the time `absent`, it had not yet come."""
        with _plainly():
            for latch, value in _CLOCKS.items():
                if self._stamp and (command := self._node(latch)) is not None:
                    asked = time.monotonic()
                    command.Execute()
                    if (ticks := (self._read(value) or 0) - self._stamp) > 0:
                        return asked - ticks / (self._read("GevTimestampTickFrequency") or 1e9)
            # Without a clock: reading the sensor and sending the frame each take one frame's time at most.
            exposure_us = self._read("ExposureTime", "ExposureTimeAbs")
            rate = self._read("BslResultingAcquisitionFrameRate", "ResultingFrameRate", "ResultingFrameRateAbs")
        if not (exposure_us and rate):
            raise NcedgeError("it does not tell when it exposed a frame; use the trigger `software`")
        return absent - exposure_us / 1e6 - 2 / rate

    def close(self) -> None:
        self.camera.DestroyDevice()


def follows(former: int | None, frame_id: int) -> bool:
    """A GigE camera that does not number its frames calls each 0. On USB, 0 is the first."""
    if former is None or _NO_ID in (former, frame_id):
        return True
    return frame_id == former + 1 or (former, frame_id) in ((0, 0), (_LAST_GIGE_ID, 1))


def _conversion(tile: str | None, order: str | None) -> int | None:
    """To BGR. OpenCV's two-letter Bayer names start at another pixel than GenICam's; its four-letter ones do not."""
    if tile:
        return getattr(cv2, f"COLOR_Bayer{ {'RG': 'RGGB', 'GR': 'GRBG', 'GB': 'GBRG', 'BG': 'BGGR'}[tile] }2BGR")
    return cv2.COLOR_RGB2BGR if order == "RGB" else None
