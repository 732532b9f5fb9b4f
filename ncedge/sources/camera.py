"""USB cameras, network streams and GStreamer pipelines."""

import re
import threading
import time
from collections.abc import Iterator
from itertools import count
from typing import Any

import cv2
import numpy as np

from ncedge.errors import NcedgeError
from ncedge.sources.base import Frame, Source

_RETRY_S = 0.5


class Camera(Source):
    """The newest frame of a USB camera, stream or GStreamer pipeline. It reconnects by itself.

    A sensor's noise makes every frame differ, so one that repeats the last is frozen and does not count.
    """

    live = True

    def __init__(self, address: str, stall_s: float) -> None:
        super().__init__(re.sub(r"//[^/ ]*@", "//", address))  # without a password
        self._address, self._stall_s = address, stall_s
        self._newest: Frame | None = None
        self._arrived = threading.Condition()
        if " ! " in address and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise NcedgeError("this OpenCV has no GStreamer; use JetPack's or your distribution's build")

    def _open(self) -> Any:
        if self._address.isdecimal():
            return cv2.VideoCapture(int(self._address))
        if "://" in self._address and " ! " not in self._address:
            patience = round(1000 * max(self._stall_s, 2))
            timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5 * patience, cv2.CAP_PROP_READ_TIMEOUT_MSEC, patience]
            return cv2.VideoCapture(self._address, cv2.CAP_ANY, timeouts)
        return cv2.VideoCapture(self._address, cv2.CAP_GSTREAMER if " ! " in self._address else cv2.CAP_ANY)

    def _read_forever(self) -> None:
        numbers, last = count(), np.empty(0)
        while not self._closed.is_set():
            capture = self._open()
            while not self._closed.is_set():
                asked = time.monotonic()
                read, pixels = capture.read()
                if not read:
                    break
                if np.array_equal(pixels, last):
                    continue
                last = pixels
                with self._arrived:
                    self.dropped += self._newest is not None
                    self._newest = Frame(f"{self.name}#{next(numbers)}", pixels, taken=asked)
                    self._arrived.notify()
            capture.release()
            self._closed.wait(_RETRY_S)

    def __iter__(self) -> Iterator[Frame]:
        reader = threading.Thread(target=self._read_forever, daemon=True)
        reader.start()
        try:
            while not self._closed.is_set():
                with self._arrived:
                    self._arrived.wait_for(lambda: self._newest or self._closed.is_set(), self._stall_s)
                    frame, self._newest = self._newest, None
                if not self._closed.is_set():
                    yield frame or Frame(self.name, fault=f"no new frame from {self.name} for {self._stall_s:g} s")
        finally:
            self.close()
            reader.join(self._stall_s)  # OpenCV aborts the process if it ends inside a read

    def close(self) -> None:
        super().close()
        with self._arrived:
            self._arrived.notify()
