"""Industrial cameras, which take a frame when they are triggered."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from ncedge.errors import ImageError, NcedgeError
from ncedge.sources.base import UNKNOWN, Feed, Frame
from ncedge.sources.genicam.device import Device
from ncedge.sources.settings import CameraSettings

_RETRY_S = 0.5
_IDLE_S = 0.1  # between looks at a camera that nobody asks for a frame
_POLL_S = 0.002  # the precision with which a hardware-triggered frame's arrival is known


class _Request(NamedTuple):
    made: float
    deadline: float


class IndustrialCamera(Feed):
    """It reconnects by itself. Each request gets one frame, in their order, and a frame says when it was exposed.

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
            with ExitStack() as stack:  # closing a lost camera takes seconds, so the outage is told first
                try:
                    self.device = device = stack.enter_context(closing(Device(self._settings)))
                    self._trouble = None
                    self._put(Frame(self.name))
                    self._fire_in_software(device) if self._settings.software_triggered else self._await_pulses(device)
                except NcedgeError as error:
                    former, self._trouble = self._trouble, f"{self.name}: {error}"
                    if self._trouble != former:
                        self._put(self._outage(self._trouble))
            self._closed.wait(_RETRY_S)

    def _frame(self, receive: Callable[[float], np.ndarray | None], timeout_s: float) -> Frame | None:
        """Not yet dated."""
        self._looked = time.monotonic()
        try:
            pixels, fault = receive(timeout_s), None
        except ImageError as error:
            pixels, fault = None, str(error)
        if pixels is None and not fault:
            return None
        return Frame(f"{self.name}#{next(self._numbers)}", pixels, fault, UNKNOWN)

    def _dated(self, frame: Frame, earliest: float, latest: float) -> Frame:
        """Less the delay, so that its times are those of the trigger that it could answer."""
        return replace(frame, taken=earliest - self._settings.delay, exposed_by=latest - self._settings.delay)

    def _next_request(self) -> float | None:
        """When it was made. One whose time is up gets no frame, which a later part could be given."""
        if not self.triggered:
            return time.monotonic()
        with self._asked:
            self._asked.wait_for(lambda: self._requests, _IDLE_S)
            self._requests = [each for each in self._requests if each.deadline >= time.monotonic()]
            return self._requests.pop(0).made if self._requests else None

    def _fire_in_software(self, device: Device) -> None:
        while not self._closed.is_set():
            made = self._next_request()
            if self._frame(device.receive, 0):
                raise NcedgeError("it sent a frame that nobody asked for")
            if made is None or self._closed.wait(made + self._settings.delay - time.monotonic()):
                continue
            began = time.monotonic()
            if not (frame := self._frame(device.take, self._stall_s)):
                raise NcedgeError(f"no frame came within {self._stall_s:g} s of its trigger")
            self._put(self._dated(frame, began, frame.arrived), wanted=self.triggered)

    def _await_pulses(self, device: Device) -> None:
        empty = UNKNOWN  # when the last look began that found no frame
        while not self._closed.is_set():
            with self._asked:
                # A trigger has had no frame. If that came now, only a clock could tell it from the next part's.
                waiting = [each for each in self._requests if each.deadline >= time.monotonic()]
                waiting = waiting if device.has_clock else waiting[-1:]
                overdue = waiting != self._requests and not (device.has_clock and waiting)
                self._requests = waiting
            if overdue:
                device.restart()
            look = time.monotonic()
            if not (frame := self._frame(device.receive, _POLL_S)):
                empty = look
                continue
            frame = self._dated(frame, *device.exposed(empty))
            with self._asked:  # a frame that was exposed before a request leaves it waiting for its own
                waiting = [each for each in self._requests if each.made > frame.taken]
                expected, self._requests = waiting != self._requests, waiting
            if expected or not self.triggered:
                self._put(frame)
            else:
                self.dropped += 1

    def _silence(self) -> str | None:
        hangs = time.monotonic() - self._looked > 2 * self._stall_s + self._settings.delay
        return self._trouble or (f"{self.name} does not answer" if hangs else None)
