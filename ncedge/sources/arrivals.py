"""Noticing the files that come into a folder, and since when each can have been there."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ncedge.datasets.folders import is_image_name, is_system_folder, is_unread, warn_of_unread
from ncedge.sources.base import UNKNOWN

_REMEMBERED = 1000  # files that are not, or not yet, images to read


@dataclass(eq=False)
class Arrival:
    since: float  # it was not there, or not changed, before this
    changed: float = 0.0  # when it last was
    writing: bool = False  # as far as is known, its writer has not finished
    written_here: bool = False  # rather than moved in, perhaps long after it was made
    in_place: bool = False  # it is written over an earlier file
    suspected: bool = False  # nobody told of a change, so it may be the same as before
    flaw: str | None = None  # why it cannot be used as it is


def walk(folder: Path, skip: Path | None, entering: Callable[[Path], None]) -> Iterator[tuple[str, os.stat_result]]:
    """Every file at any depth. What is deleted meanwhile is passed over."""
    if skip and folder.resolve() == skip.resolve():
        return
    entering(folder)
    for entry in list(os.scandir(folder)):
        with suppress(FileNotFoundError):
            if not entry.is_dir():
                yield entry.path, entry.stat()
            elif not is_system_folder(entry.name):
                yield from walk(Path(entry.path), skip, entering)


class Arrivals:
    """What has come and is not yet dealt with. A method that cannot see the folder raises `OSError`."""

    def __init__(self, folder: Path, skip: Path | None) -> None:
        self._folder, self._skip = folder, skip
        self.images: dict[Path, Arrival] = {}
        self._others: dict[Path, Arrival] = {}  # temporary names, and images that were given up on
        self._named: set[str] = set()  # the suffixes that a warning has named
        self.last_change = UNKNOWN  # to an image
        self.overwritten = 0  # finished images that were never read
        self.lock = threading.RLock()

    def start(self) -> dict[str, os.stat_result]:
        """Begin to watch, or begin again. Returns the files that are there."""
        raise NotImplementedError

    def look(self, path: Path | None = None) -> None:
        """Take note of all changes, or at least of those to `path`."""
        raise NotImplementedError

    def wait(self) -> None:
        """Until it is time to look again."""
        raise NotImplementedError

    def hurry(self) -> None:
        """A trigger has come, so look at once, to tell the files before it from those after. Must not block."""
        raise NotImplementedError

    def taken(self, path: Path, arrival: Arrival) -> float:
        """The earliest time of a finished image."""
        return arrival.since

    def note(self, path: Path, since: float) -> Arrival:
        """A file has changed. It keeps the time at which it first did."""
        return self.place(path, self.images.get(path) or self._others.get(path) or Arrival(since))

    def suspect(self, path: Path) -> None:
        """A file may have changed with no notice, as through a memory map. Nothing tells when."""
        if path not in self.images:
            self.place(path, Arrival(UNKNOWN, in_place=True, suspected=True))

    def place(self, path: Path, arrival: Arrival) -> Arrival:
        arrival.changed, arrival.flaw = time.monotonic(), None
        if is_image_name(path):
            self._others.pop(path, None)
            self.images[path] = arrival
            self.last_change = self.last_change if arrival.suspected else arrival.changed
        else:
            if is_unread(path) and path.suffix not in self._named:
                self._named.add(path.suffix)
                warn_of_unread([path])
            self.set_aside(path, arrival)
        return arrival

    def set_aside(self, path: Path, arrival: Arrival) -> None:
        self.images.pop(path, None)
        self._others[path] = arrival
        if len(self._others) > _REMEMBERED:
            del self._others[next(iter(self._others))]

    def forget(self, path: Path) -> Arrival | None:
        return self.images.pop(path, None) or self._others.pop(path, None)

    def close(self) -> None:
        pass
