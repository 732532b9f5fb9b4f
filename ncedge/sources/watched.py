"""A folder into which a camera writes its files."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

from ncedge.errors import ImageError, NcedgeError, describe
from ncedge.imaging.decoding import decode_image, read_bytes
from ncedge.imaging.folders import images_in
from ncedge.sources.base import Frame, Source

_POLL_S = 0.1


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
