"""Frames from files, videos, cameras and watched folders."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ncedge.errors import ImageError, NcedgeError, describe
from ncedge.runtime.images import decode_image, encode_image, find_images, images_in, read_bytes

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm"}
_LIVE = re.compile(r"\d+|/dev/(video|v4l/).+|(rtsps?|https?)://.+|.+ ! .+", re.DOTALL)
_RETRY_S = 0.5
_POLL_S = 0.1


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


class Files(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.paths = find_images([path])

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(str(path), path) for path in self.paths)


class Video(Source):
    """Every frame of a file."""

    def __iter__(self) -> Iterator[Frame]:
        capture = cv2.VideoCapture(self.name)
        try:
            promised = capture.get(cv2.CAP_PROP_FRAME_COUNT)
            for number in count():
                read, pixels = capture.read()
                if self._closed.is_set() or not read:
                    break
                yield Frame(f"{self.name}#{number}", pixels)
            # Some containers only estimate their length.
            if not self._closed.is_set() and (number == 0 or number < 0.95 * promised - 1):
                yield Frame(self.name, fault=f"the video is damaged or truncated after {number} frames")
        finally:
            capture.release()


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


class WatchedFolder(Source):
    """Each file that appears or changes, once it has stopped changing and decodes.

    One that does not decode gets `patience_s` to be finished, and is then handed on to be an error.
    """

    def __init__(self, folder: Path, patience_s: float, include_existing: bool) -> None:
        super().__init__(str(folder))
        if not folder.is_dir():
            raise NcedgeError(f"{folder}: no such folder")
        self._folder, self._patience_s = folder, patience_s
        self._done = {} if include_existing else self._versions()

    def _versions(self) -> dict[Path, tuple[int, int]]:
        versions = {}
        for path in images_in(self._folder):
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            versions[path] = (status.st_mtime_ns, status.st_size)
        return versions

    def __iter__(self) -> Iterator[Frame]:
        noticed: dict[tuple[Path, tuple[int, int]], tuple[float, float]] = {}  # when each was absent, and first seen
        lost, last_look = False, -math.inf
        while not self._closed.wait(_POLL_S):
            look = time.monotonic()
            try:
                versions = self._versions()
            except OSError as error:
                yield Frame(self.name, fault=describe(error))
                self._closed.wait(self._patience_s)
                lost = True
                continue
            if lost:
                yield Frame(self.name)
                lost = False
            now = time.monotonic()
            self._done = {path: version for path, version in self._done.items() if path in versions}
            fresh = versions.items() - self._done.items()
            noticed, last_look = {item: noticed.get(item, (last_look, now)) for item in fresh}, look
            for path, version in sorted(noticed, key=lambda item: item[::-1]):
                absent, seen = noticed[path, version]
                if seen < now and (frame := self._read(path, version, absent, seen)):
                    self._done[path] = version
                    yield frame

    def _read(self, path: Path, version: tuple[int, int], absent: float, seen: float) -> Frame | None:
        written = time.monotonic() - (time.time() - version[0] / 1e9)
        taken = written if absent <= written <= seen else absent  # another machine's clock may have stamped it
        try:
            decode_image(data := read_bytes(path))
        except ImageError:
            return Frame(str(path), path, taken=taken) if time.monotonic() - seen > self._patience_s else None
        return Frame(str(path), data, taken=taken)


def open_source(name: str, watch: bool = False, stall_s: float = 3.0, include_existing: bool = True) -> Source:
    """A source by what it looks like. A file or folder of that name comes first."""
    path = Path(name)
    if _LIVE.fullmatch(name) and not (os.path.isfile(name) or os.path.isdir(name)):  # noqa: PTH112, PTH113
        return Camera(name, stall_s)
    if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
        return Video(name)
    return WatchedFolder(path, stall_s, include_existing) if watch else Files(path)
