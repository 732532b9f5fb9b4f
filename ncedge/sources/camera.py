"""Cameras that run freely: USB cameras, network streams and GStreamer pipelines."""

import re
import time
from collections import deque
from contextlib import closing
from itertools import count

import cv2
import numpy as np

from ncedge.errors import NcedgeError, UsageError
from ncedge.sources.base import UNKNOWN, Feed, Frame
from ncedge.sources.pace import DriverClock, Pace
from ncedge.sources.settings import STREAM, CameraSettings
from ncedge.sources.video_input import Pictures, read_device, read_stream

_RETRY_S = 0.5
_MOST_REQUESTS = 256


class Camera(Feed):
    """Gives its newest frame, and reconnects by itself. When `triggered`, it gives only frames of a known age.

    A sensor's noise makes every frame differ, so one that repeats the last is frozen and does not count.
    """

    live = True

    def __init__(
        self, settings: CameraSettings, stall_s: float, triggered: bool = False, trusting: bool = False
    ) -> None:
        self._settings, self._address, self.triggered = settings, str(settings.source), triggered
        super().__init__(re.sub(r"//[^/ ]*@", "//", self._address), stall_s)  # without a password
        self._numbers, self._last, self._size = count(), np.empty(0), settings.size
        self._trouble, self._pace = "", Pace()
        self._requests: deque[float] = deque(maxlen=_MOST_REQUESTS)  # when those were made that have had no frame
        if " ! " in self._address and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise NcedgeError("this OpenCV has no GStreamer; use JetPack's or your distribution's build")
        self._is_stream = bool(STREAM.fullmatch(self._address))
        if self._is_stream and not (settings.delay or trusting):
            self.undated = (
                f"the delay of {self.name} is unknown, so its picture of one part could answer for the next; "
                "measure it with `ncedge delay`, and give it as `--delay` or as the camera's `delay` in a station file"
            )
            if triggered:
                raise UsageError(self.undated)

    def request(self, deadline: float) -> None:
        self._requests.append(time.monotonic())

    def _connect(self) -> Pictures:
        if "://" in self._address and " ! " not in self._address:
            return read_stream(self._address, max(self._stall_s, 2), self._settings.certificate)
        return read_device(self._settings)

    def _produce(self) -> None:
        while not self._closed.is_set():
            try:
                with closing(self._connect()) as pictures:
                    self._read(pictures)
            except NcedgeError as error:
                self._trouble = str(error)
            self._closed.wait(_RETRY_S)

    def _read(self, pictures: Pictures) -> None:
        clock = self._pace.connect(time.monotonic()) if self._is_stream else DriverClock()
        for pixels, arrived, stamp, starved_s in pictures:
            taken = clock.taken(arrived, stamp, starved_s) - self._settings.delay
            if self._closed.is_set():
                return
            if clock.behind_s + time.monotonic() - arrived > self._stall_s or clock.lagging:
                raise NcedgeError("it has fallen behind")
            self._trouble = self._flaw(pixels) or (
                "it is not keeping up" if self.triggered and taken == UNKNOWN else ""
            )
            self._last = pixels
            if not self._trouble:
                taken, wanted = UNKNOWN if self.undated else taken, False
                while self._requests and self._requests[0] <= taken:
                    self._requests.popleft()
                    wanted = True
                self._put(Frame(f"{self.name}#{next(self._numbers)}", pixels, taken=taken, exposed_by=arrived), wanted)
        self._trouble = "the connection has ended"

    def _flaw(self, pixels: np.ndarray) -> str | None:
        size = pixels.shape[1], pixels.shape[0]
        self._size = self._size or size
        if size != self._size:
            return "its size is {}×{}, and should be {}×{}".format(*size, *self._size)
        # A few rows tell most frames apart. The first alone may be a black border.
        frozen = np.array_equal(pixels[::64], self._last[::64]) and np.array_equal(pixels, self._last)
        return "its picture is frozen" if frozen else None

    def _silence(self) -> str:
        return f"no new frame from {self.name} for {self._stall_s:g} s{self._trouble and f': {self._trouble}'}"
