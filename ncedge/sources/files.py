"""Image files and videos, from first frame to last."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2

from ncedge.datasets.folders import find_images
from ncedge.sources.base import Frame, Source
from ncedge.sources.writers import is_being_written


class Files(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.paths = find_images([path])

    def __iter__(self) -> Iterator[Frame]:
        for path in self.paths:
            unfinished = is_being_written(path)
            yield Frame(str(path), fault="the file is still being written") if unfinished else Frame(str(path), path)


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
                yield Frame(self.name, fault=f"the video is damaged or truncated after {number} frames", outage=True)
        finally:
            capture.release()
