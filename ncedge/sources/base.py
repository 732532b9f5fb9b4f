"""What every source offers."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ncedge.imaging.decoding import decode_image, encode_image, read_bytes
from ncedge.runtime.pipeline import Pipeline, Prepared


@dataclass(frozen=True)
class Frame:
    """An image, or the fault that stands in its place. With neither, it says that a fault is over."""

    source: str
    image: Path | bytes | np.ndarray | None = None
    fault: str | None = None
    taken: float = field(default_factory=time.monotonic)  # no earlier than this

    def data(self) -> bytes:
        """The image as a file."""
        if isinstance(self.image, np.ndarray):
            return encode_image(self.image, ".png")
        return read_bytes(self.image) if isinstance(self.image, Path) else self.image or b""

    def pixels(self) -> np.ndarray:
        return self.image if isinstance(self.image, np.ndarray) else decode_image(self.data())

    def prepared(self, pipeline: Pipeline) -> Prepared:
        """Ready for the model. A fault becomes an error."""
        if self.image is None:
            return Prepared(self.source or None, fault=self.fault or "there is no image")
        return pipeline.prepare(self.image, self.source or None)


class Source:
    """Iterates over frames until it ends or is closed."""

    live = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0  # frames that nobody was ready for
        self._closed = threading.Event()

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def close(self) -> None:
        self._closed.set()
