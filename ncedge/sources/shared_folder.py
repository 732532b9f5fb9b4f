"""A folder on a network share. Nobody tells of another machine's changes, so it is listed again and again."""

import errno
import os
import threading
import time
from pathlib import Path

from ncedge.sources.arrivals import Arrivals, walk
from ncedge.sources.contents import version
from ncedge.sources.writers import needs_listing

_POLL_S = 0.1
_UNCOMPRESSED = {".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".pnm"}


class SharedArrivals(Arrivals):
    def __init__(self, folder: Path, skip: Path | None) -> None:
        super().__init__(folder, skip)
        self._due = threading.Event()

    def _list(self) -> tuple[dict[str, os.stat_result], float]:
        """The files, and the time of the last change to a folder, by the file server's clock."""
        if not needs_listing(self._folder):
            raise OSError(errno.ENOTCONN, "the share is not mounted", str(self._folder))
        changes: list[float] = []
        files = dict(walk(self._folder, self._skip, lambda folder: changes.append(folder.stat().st_mtime)))
        return files, max(changes, default=0)

    def start(self) -> dict[str, os.stat_result]:
        self._looked = time.monotonic()
        self._files = self._list()[0]
        return self._files

    def wait(self) -> None:
        self._due.wait(_POLL_S)
        self._due.clear()

    def hurry(self) -> None:
        self._due.set()

    def look(self, path: Path | None = None) -> None:
        if path:
            if path.exists() and version(path.stat()) != version(self._files[str(path)]):
                self.note(path, self._looked).writing = True
            return
        began = time.monotonic()
        files, server_time = self._list()
        renamed = {self._files[name].st_ino: self.forget(Path(name)) for name in self._files.keys() - files.keys()}
        for arrival in self.images.values():
            arrival.writing = False
        for name, status in files.items():
            former = self._files.get(name)
            if former and version(former) == version(status):
                continue
            # Coming into a folder changes that folder's time, so an old file is told without this machine's clock.
            since = min(self._looked, time.monotonic() - (server_time - status.st_mtime))
            moved = renamed.get(status.st_ino)
            arrival = self.place(Path(name), moved) if moved else self.note(Path(name), since)
            arrival.writing = True
            if former and version(former)[:2] == version(status)[:2] and Path(name).suffix.lower() in _UNCOMPRESSED:
                arrival.flaw = "it was rewritten in place, so it may hold an earlier image; give each a new name"
        self._files, self._looked = files, began
