"""What every source offers."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ncedge.imaging.decoding import decode_image, encode_image, read_bytes
from ncedge.runtime.pipeline import Pipeline, Prepared, pixels_of

UNKNOWN = -math.inf  # the time of a frame that could be of any age
_QUEUE, _QUEUE_BYTES = 8, 256 << 20


@dataclass(frozen=True)
class Frame:
    """An image, or the fault that stands in its place. With neither, it says that an outage is over."""

    source: str
    image: Path | bytes | np.ndarray | None = None
    fault: str | None = None
    taken: float = field(default_factory=time.monotonic)  # no earlier than this
    outage: bool = False  # the fault is the source's, and not one picture's
    file: bytes | None = None  # that `image` was decoded from
    arrived: float = field(default_factory=time.monotonic)  # when the last of it came, however old it is
    exposed_by: float = math.inf  # no later than this, which is `arrived` at the latest
    preparer: "Callable[[Frame, Pipeline], Prepared] | None" = field(default=None, repr=False)  # its feed's

    def __post_init__(self) -> None:
        object.__setattr__(self, "exposed_by", min(self.exposed_by, self.arrived))

    @property
    def is_sign_of_life(self) -> bool:
        return self.image is None and not self.fault

    def data(self) -> bytes:
        """The image as a file."""
        if isinstance(self.image, np.ndarray):
            return self.file or encode_image(self.image, ".png")
        return read_bytes(self.image) if isinstance(self.image, Path) else self.image or b""

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        image = self.image
        return len(self.file or b"") + (len(image) if isinstance(image, bytes) else getattr(image, "nbytes", 0))

    def decoded(self) -> AbstractContextManager[np.ndarray]:
        """Its pixels. Other threads' large images wait until the block ends."""
        return pixels_of(b"" if self.image is None else self.image)

    def pixels(self) -> np.ndarray:
        return self.image if isinstance(self.image, np.ndarray) else decode_image(self.data())

    def prepared(self, pipeline: Pipeline) -> Prepared:
        """Ready for the model. A fault becomes an error."""
        if self.image is None:
            return Prepared(self.source or None, fault=self.fault or "there is no image")
        return self.preparer(self, pipeline) if self.preparer else pipeline.prepare(self.image, self.source or None)


class Source:
    """Iterates over frames until it ends or is closed."""

    live = False  # it shows what is before it now, so a frame that nobody is ready for may be dropped
    triggered = False  # its frames are of no use but to answer a trigger
    undated: str | None = None  # why none of its frames can answer one

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0  # frames that nobody was ready for
        self._closed = threading.Event()

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def request(self, deadline: float) -> None:
        """A trigger has come, and wants a frame by this time. Returns at once."""

    @property
    def last_arrival(self) -> float:
        """When the last was seen of an image that is a part of its own, finished or not."""
        return UNKNOWN

    @property
    def busy(self) -> bool:
        """Whether such an image is still to be dealt with."""
        return False

    def passed_over_since(self, moment: float) -> int:
        """How many images came after this Unix time and before the source was opened."""
        return 0

    def close(self) -> None:
        self._closed.set()


class Feed(Source):
    """A source with a thread of its own, so that it notes when frames come even while one is being inspected.

    Another thread resizes the next frame meanwhile, unless a newer one may yet take its place.
    """

    def __init__(self, name: str, stall_s: float) -> None:
        super().__init__(name)
        self._stall_s = stall_s
        self._waiting: deque[Frame] = deque()
        self._changed = threading.Condition()
        self._crash: BaseException | None = None
        self._replaceable = False  # the last frame that waits gives way to a newer one
        self._handed_on = False  # the caller is dealing with a frame
        self._resizer = ThreadPoolExecutor(1)
        self._pipeline: Pipeline | None = None  # that has the frame which was handed on
        self._ahead: tuple[Frame, Pipeline, Future[Prepared]] | None = None  # a frame, and what it is made ready for

    def _produce(self) -> None:
        """Call `_put` with each frame, until the source is closed."""
        raise NotImplementedError

    def _silence(self) -> str | None:
        """What is wrong when no frame has come for `stall_s`, if anything is."""
        raise NotImplementedError

    def _put(self, frame: Frame, wanted: bool = False) -> None:
        """A frame that a trigger `wanted` is kept, however long the caller is busy with earlier parts."""
        with self._changed:
            if self._waiting and self._replaceable and frame.image is not None:
                self._waiting.pop()
                self.dropped += 1
            self._changed.wait_for(lambda: self._has_room() or self._closed.is_set())
            self._waiting.append(frame)
            self._replaceable = self.live and frame.image is not None and not wanted
            self._prepare_next()
            self._changed.notify_all()

    def _prepare_next(self) -> None:
        stays = len(self._waiting) > self._replaceable
        if stays and self._pipeline and not self._ahead and (frame := self._waiting[0]).image is not None:
            self._ahead = frame, self._pipeline, self._resizer.submit(frame.prepared, self._pipeline)

    def _prepared(self, frame: Frame, pipeline: Pipeline) -> Prepared:
        with self._changed:
            ahead, self._ahead = self._ahead, None
        if ahead and ahead[0].image is frame.image and ahead[0].source == frame.source and ahead[1] is pipeline:
            prepared = ahead[2].result()
        else:
            prepared = replace(frame, preparer=None).prepared(pipeline)
        with self._changed:
            self._pipeline = pipeline
            self._prepare_next()
        return prepared

    def _has_room(self) -> bool:
        return len(self._waiting) < _QUEUE and sum(frame.nbytes for frame in self._waiting) < _QUEUE_BYTES

    def _outage(self, reason: str) -> Frame:
        return Frame(self.name, fault=reason, taken=UNKNOWN, outage=True)

    def _run(self) -> None:
        try:
            self._produce()
        except BaseException as error:
            self._crash = error
            self.close()

    def __iter__(self) -> Iterator[Frame]:
        producer = threading.Thread(target=self._run, daemon=True)
        producer.start()
        silent = False
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._closed.is_set(), self._stall_s)
                    self._handed_on = bool(self._waiting)
                    frame = self._waiting.popleft() if self._waiting else None
                    self._changed.notify_all()
                if self._closed.is_set():
                    break
                reason = None if frame else self._silence()
                if frame or reason or silent:
                    frame = frame or (self._outage(reason) if reason else Frame(self.name))
                    yield replace(frame, preparer=self._prepared)
                silent, self._handed_on, self._pipeline = bool(reason), False, None
            if self._crash:
                raise self._crash
        finally:
            self.close()
            producer.join(self._stall_s)  # OpenCV aborts the process if it ends inside a read

    def close(self) -> None:
        super().close()
        with self._changed:
            self._changed.notify_all()
