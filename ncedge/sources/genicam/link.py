"""What every driver offers. Every failure is an `NcedgeError`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Listing(NamedTuple):
    source: str
    maker: str
    model: str
    connection: str


class Buffer(NamedTuple):
    """One frame, as the camera sent it."""

    pixels: np.ndarray | None  # None if it is incomplete
    number: int | None
    stamp: int | None  # in the ticks of the camera's clock


class Link(ABC):
    """One open camera, which no other program can use meanwhile."""

    @staticmethod
    @abstractmethod
    def cameras() -> dict[Listing, object]:
        """Those that the driver sees, each with what opens it. Raises the reason if the driver is not installed."""

    @abstractmethod
    def __init__(self, handle: object) -> None: ...

    @abstractmethod
    def get(self, feature: str) -> str | None:
        """Its value in the camera now, or None if it has no such feature that can be read."""

    @abstractmethod
    def can_set(self, feature: str) -> bool: ...

    @abstractmethod
    def set(self, feature: str, value: str) -> None: ...

    @abstractmethod
    def execute(self, command: str) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """End the acquisition, if it has started, and throw away every frame that is on its way."""

    def fire(self, patience_s: float) -> None:
        self.execute("TriggerSoftware")

    @abstractmethod
    def receive(self, timeout_s: float) -> Buffer | None: ...

    @abstractmethod
    def close(self) -> None:
        """It works on a camera that is lost, too."""


def unpacked(data: bytes | memoryview, width: int, height: int, code: int, padding: int = 0) -> np.ndarray | None:
    """A copy of a frame's pixels, or None if some are missing.

    Args:
        code: GenICam's number for the pixel format, whose third byte is the bits of a pixel.
        padding: The bytes after each row.
    """
    depth = (code >> 16 & 0xFF) // 8
    row = width * depth + padding
    if not 0 < height * row <= len(data):
        return None
    pixels = np.frombuffer(data, np.uint8, height * row).reshape(height, row)[:, : width * depth].copy()
    return pixels.reshape(height, width, depth) if depth > 2 else pixels.view(f"<u{depth}")
