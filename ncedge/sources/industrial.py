"""Industrial cameras, which take a frame when they are triggered."""

import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from ncedge.errors import ImageError, NcedgeError
from ncedge.sources.base import UNKNOWN, Feed, Frame
from ncedge.sources.genicam_device import Device
from ncedge.sources.settings import CameraSettings

_RETRY_S = 0.5
_IDLE_S = 0.1  # between looks at a camera that nobody asks for a frame
_POLL_S = 0.002  # the precision with which a hardware-triggered frame's arrival is known


class _Request(NamedTuple):
    made: float
    deadline: float


class IndustrialCamera(Feed):
    """It reconnects by itself. At most one exposure is ever under way, so a frame belongs to the last request.

    When not `triggered`, a software trigger fires all the time, and each pulse of a hardware trigger is a part.
    """

    def __init__(self, settings: CameraSettings, stall_s: float, triggered: bool = False) -> None:
        super().__init__(str(settings.source), stall_s)
        self._settings, self.triggered, self.live = settings, triggered, settings.software_triggered
        self._numbers, self._looked = count(), time.monotonic()
        self._trouble: str | None = None
        self._requests: list[_Request] = []  # those that have had no frame
        self._asked = threading.Condition()
        self.device: Device | None = None

    def request(self, deadline: float) -> None:
        with self._asked:
            self._requests.append(_Request(time.monotonic(), deadline))
            self._asked.notify()

    def _produce(self) -> None:
        while not self._closed.is_set():
            try:
                with closing(Device(self._settings)) as device:
                    self.device, self._trouble = device, None
                    self._put(Frame(self.name))
                    self._fire_in_software(device) if self._settings.software_triggered else self._await_pulses(device)
            except NcedgeError as error:
                former, self._trouble = self._trouble, f"{self.name}: {error}"
                if self._trouble != former:
                    self._put(self._outage(self._trouble))
                self._closed.wait(_RETRY_S)

    def _receive(self, device: Device, timeout_s: float, taken: float) -> Frame | None:
        self._looked = time.monotonic()
        try:
            pixels, fault = device.receive(timeout_s), None
        except ImageError as error:
            pixels, fault = None, str(error)
        return (
            None if pixels is None and not fault else Frame(f"{self.name}#{next(self._numbers)}", pixels, fault, taken)
        )

    def _fire_in_software(self, device: Device) -> None:
        while not self._closed.is_set():
            with self._asked:
                wanted = self._asked.wait_for(lambda: self._requests or not self.triggered, _IDLE_S)
                self._requests = []
            if self._receive(device, 0, UNKNOWN):
                raise NcedgeError("it sent a frame that nobody asked for")
            if not wanted:
                continue
            began = time.monotonic()
            self._closed.wait(self._settings.delay)
            device.wait_until_ready(self._stall_s)
            device.fire()
            if not (frame := self._receive(device, self._stall_s, began)):
                raise NcedgeError(f"no frame came within {self._stall_s:g} s of its trigger")
            self._put(frame)

    def _await_pulses(self, device: Device) -> None:
        empty = UNKNOWN  # when the last look began that found no frame
        while not self._closed.is_set():
            with self._asked:
                # A trigger has had no frame. If that came now, it would be taken for the next part's.
                overdue = len(self._requests) > 1 or any(each.deadline < time.monotonic() for each in self._requests)
                if overdue:
                    self._requests = [each for each in self._requests[-1:] if each.deadline >= time.monotonic()]
            if overdue:
                device.restart()
            look = time.monotonic()
            if not (frame := self._receive(device, _POLL_S, UNKNOWN)):
                empty = look
                continue
            frame = replace(frame, taken=device.exposed(empty) - self._settings.delay)
            with self._asked:  # a frame that was exposed before the request leaves it waiting for its own
                expected = len(self._requests) == 1 and frame.taken >= self._requests[0].made
                if expected or len(self._requests) > 1:
                    self._requests = self._requests[1:]
            if expected or not self.triggered:
                self._put(frame)
            else:
                self.dropped += 1

    def _silence(self) -> str | None:
        hangs = time.monotonic() - self._looked > 2 * self._stall_s + self._settings.delay
        return self._trouble or (f"{self.name} does not answer" if hangs else None)
