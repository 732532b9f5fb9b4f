"""One connection to a GigE Vision or USB3 Vision camera of any make: its settings, and the evidence for its frames."""

import math
import time

import cv2
import numpy as np

from ncedge.errors import ImageError, NcedgeError
from ncedge.sources.genicam.clock import CameraClock
from ncedge.sources.genicam.finding import open_link
from ncedge.sources.settings import PIXEL_FORMAT, CameraSettings

_LAST_GIGE_ID = 65535  # which 1 follows
_CHECK_S = 1.0  # between looks at whether the camera is still as it was set
_CLOCKS = {"TimestampLatch": "TimestampLatchValue", "GevTimestampControlLatch": "GevTimestampValue"}
# Makes and generations name a feature differently. The usual name comes first.
_FRAME_TRIGGERS = ("FrameStart", "ExposureStart", "FrameBurstStart")
_EXPOSURE = ("ExposureTime", "ExposureTimeAbs")
_RESULTING_RATE = (
    "AcquisitionResultingFrameRate",
    "BslResultingAcquisitionFrameRate",
    "ResultingFrameRate",
    "ResultingFrameRateAbs",
)


class Device:
    """A camera that takes one frame for each trigger. Every failure is an `NcedgeError`."""

    def __init__(self, settings: CameraSettings) -> None:
        self.link = open_link(settings)
        self._clock = CameraClock()
        self._stamp: int | None = None  # of the last frame
        self._last_id: int | None = None
        self._interval_s, self._fired = 1 / (settings.rate or math.inf), -math.inf
        try:
            self._configure(settings)
            self._as_set = self._vitals()
            self._checked, self.has_clock = time.monotonic(), self._read_clock()
            if not (settings.software_triggered or self.has_clock):
                self._longest_way_s()  # fails now, and not at the first part
            self.restart()
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        maker, model, *frame = map(self.link.get, ("DeviceVendorName", "DeviceModelName", "Width", "Height"))
        return "{}, {}×{} {}".format(f"{maker or ''} {model or 'camera'}".strip(), *frame, self._as_set["PixelFormat"])

    def _set(self, value: object, *names: str) -> None:
        """Set the first of these features that can be set."""
        if (name := next(filter(self.link.can_set, names), None)) is None:
            raise NcedgeError(f"it has no feature {names[0]} that can be set")
        try:
            self.link.set(name, f"{value:.12g}" if isinstance(value, float) else str(value))
        except NcedgeError as error:
            raise NcedgeError(f"it does not take {names[0]} {value}: {error}") from None

    def _takes(self, value: object, *names: str) -> bool:
        """Set a feature that not every camera has."""
        try:
            self._set(value, *names)
        except NcedgeError:
            return False
        return True

    def _configure(self, settings: CameraSettings) -> None:
        self._takes("Continuous", "AcquisitionMode")
        if settings.pixel_format:
            self._set(settings.pixel_format, "PixelFormat")
        if settings.size:
            for name in filter(self.link.can_set, ("OffsetX", "OffsetY")):
                self._set(0, name)
            self._set(settings.size[0], "Width")
            self._set(settings.size[1], "Height")
        for value, automatic, names in (
            (settings.exposure, "ExposureAuto", _EXPOSURE),
            (settings.gain, "GainAuto", ("Gain", "GainRaw")),
        ):
            if value is not None:
                if self.link.can_set(automatic):
                    self._set("Off", automatic)
                self._set(value, *names)
        if settings.rate:
            self._takes("true", "AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled")
            self._set(settings.rate, "AcquisitionFrameRate", "AcquisitionFrameRateAbs")
        selector = self._choose_trigger(settings)
        for name, text in settings.features.items():
            self._set(text, name)
        if selector:
            self._set(selector, "TriggerSelector")
        if self._has_trigger and self.link.get("TriggerMode") != "On":
            raise NcedgeError("its TriggerMode must stay On")
        if not (known := PIXEL_FORMAT.fullmatch(pixel_format := str(self.link.get("PixelFormat")))):
            raise NcedgeError(
                f"its pixel format is {pixel_format}; set pixel_format to the likes of Mono8 or BayerRG12"
            )
        self._conversion = _conversion(known["tile"], known["order"])

    def _choose_trigger(self, settings: CameraSettings) -> str | None:
        """Leave only the trigger of single frames on, and return its selector if it has one."""
        selectors = []
        for selector in (*_FRAME_TRIGGERS, "AcquisitionStart"):
            if self._takes(selector, "TriggerSelector"):
                self._set("Off", "TriggerMode")
                selectors.append(selector)
        chosen = next((each for each in selectors if each in _FRAME_TRIGGERS), None)
        self._has_trigger = bool(chosen) if selectors else self._takes("Off", "TriggerMode")
        if self._has_trigger:
            if chosen:
                self._set(chosen, "TriggerSelector")
            if chosen == "FrameBurstStart":
                self._set(1, "AcquisitionBurstFrameCount")
            self._set("Software" if settings.software_triggered else settings.trigger, "TriggerSource")
            self._set("On", "TriggerMode")
        elif not settings.software_triggered:
            raise NcedgeError("it has no trigger input; use the trigger `software`")
        return chosen

    def _vitals(self) -> dict[str, str | None]:
        return {name: self.link.get(name) for name in ("PixelFormat", "TriggerMode")}

    def _check(self) -> None:
        """Not every driver notices a camera that has gone, or that has started again without its settings."""
        self._checked = time.monotonic()
        try:
            if self._vitals() != self._as_set:
                raise NcedgeError("it has lost its settings")
            self._read_clock()
        except NcedgeError as error:
            raise NcedgeError(f"the connection is lost: {error}") from None

    def _read_clock(self) -> bool:
        for latch, value in _CLOCKS.items():
            if self.link.can_set(latch):
                asked = time.monotonic()
                self.link.execute(latch)
                answered = time.monotonic()
                self._clock.note(int(self.link.get(value) or "0", 0), asked, answered)
                return True
        return False

    def restart(self) -> None:
        """Throw away every frame that is on its way."""
        self.link.stop()
        self._last_id, self._running = None, self._has_trigger
        if self._running:
            self.link.start()

    def take(self, patience_s: float) -> np.ndarray | None:
        """Trigger the camera, and receive a frame whose exposure began after this call."""
        if self._has_trigger:
            time.sleep(max(0, self._fired + self._interval_s - time.monotonic()))  # or it would ignore the trigger
            self.link.fire(patience_s)
            self._fired = time.monotonic()
            return self.receive(patience_s)
        # It runs only now. Its sensor may never have stopped, so the first frame's exposure could be older.
        self.link.start()
        self._running = True
        try:
            if not (first := self.link.receive(patience_s)):
                return None
            self._last_id = first.number
            return self.receive(patience_s)
        finally:
            self.restart()

    def receive(self, timeout_s: float) -> np.ndarray | None:
        """The next frame, or None if there is none in time. An `ImageError` if it is not whole or not the next."""
        if not (buffer := self._running and self.link.receive(timeout_s)):
            if time.monotonic() - self._checked > _CHECK_S:
                self._check()
            return None
        former, self._last_id, self._stamp = self._last_id, buffer.number, buffer.stamp
        if buffer.pixels is None:
            raise ImageError("the frame is incomplete")
        if not follows(former, buffer.number):
            raise ImageError(f"frames were skipped: the camera sent {buffer.number} after {former}")
        return buffer.pixels if self._conversion is None else cv2.cvtColor(buffer.pixels, self._conversion)

    def _number(self, *names: str) -> float:
        return float(next(filter(None, map(self.link.get, names)), 0))

    def exposed(self, absent: float) -> tuple[float, float]:
        """The earliest and the latest time at which the last frame's exposure began.

        At the time `absent`, the frame had not yet come.
        """
        now = time.monotonic()
        stamped = self._clock.when(self._stamp) if self._read_clock() else None
        self.has_clock = stamped is not None
        if stamped:
            # Basler stamps the start of an exposure. Some makes stamp its end.
            is_basler = str(self.link.get("DeviceVendorName")).startswith("Basler")
            return stamped[0] - (0 if is_basler else self._number(*_EXPOSURE) / 1e6), stamped[1]
        return absent - self._longest_way_s(), now

    def _longest_way_s(self) -> float:
        """From an exposure's start to its frame's arrival. Reading out and sending each take a frame's time at most."""
        exposure_us, rate = self._number(*_EXPOSURE), self._number(*_RESULTING_RATE)
        if not (exposure_us and rate):
            raise NcedgeError("it does not tell when it exposed a frame; use the trigger `software`")
        return exposure_us / 1e6 + 2 / rate

    def close(self) -> None:
        self.link.close()


def follows(former: int | None, frame_id: int | None) -> bool:
    """A GigE camera that does not number its frames calls each 0. On USB, 0 is the first."""
    if former is None or frame_id is None:
        return True
    return frame_id == former + 1 or (former, frame_id) in ((0, 0), (_LAST_GIGE_ID, 1))


def _conversion(tile: str | None, order: str | None) -> int | None:
    """To BGR. OpenCV's two-letter Bayer names start at another pixel than GenICam's; its four-letter ones do not."""
    if tile:
        return getattr(cv2, f"COLOR_Bayer{ {'RG': 'RGGB', 'GR': 'GRBG', 'GB': 'GBRG', 'BG': 'BGGR'}[tile] }2BGR")
    return {"RGB": cv2.COLOR_RGB2BGR, "RGBa": cv2.COLOR_RGBA2BGR, "BGRa": cv2.COLOR_BGRA2BGR}.get(order or "")
