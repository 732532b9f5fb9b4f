"""A folder on this machine's own disk. Linux tells of each change, so its size costs nothing."""

import errno
import os
import select
import time
from contextlib import suppress
from pathlib import Path

from inotify_simple import Event, INotify, flags

from ncedge.datasets.folders import is_image_name, is_system_folder
from ncedge.sources.arrivals import Arrival, Arrivals, walk
from ncedge.sources.base import UNKNOWN

_EVENTS = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE
_WAIT_S = 0.02
_STAMP_LAG_S = 0.01  # Linux stamps files with a coarse clock


class LocalArrivals(Arrivals):
    _notices: INotify | None = None

    def start(self) -> dict[str, os.stat_result]:
        with self.lock:
            self.close()
            self._notices, self._looked, self._root = INotify(), time.monotonic(), self._folder.stat()
            self._folders: dict[int, Path] = {}
            self._moving: tuple[int, Arrival | None] = (0, None)  # the cookie of the last file to leave its name
            self._lost: OSError | None = None
            return dict(walk(self._folder, self._skip, self._watch))

    def _watch(self, folder: Path) -> None:
        assert self._notices
        self._folders[self._notices.add_watch(folder, _EVENTS)] = folder

    def wait(self) -> None:
        assert self._notices
        with self.lock:  # a look from elsewhere may have taken the notice that would end the wait
            ready = any(not (each.writing or each.flaw) for each in self.images.values())
        select.select([self._notices], [], [], 0 if ready else _WAIT_S)

    def hurry(self) -> None:
        if self.lock.acquire(timeout=_WAIT_S):
            try:
                self.look()
            except OSError as error:  # for the next look to raise
                self._lost = error
            finally:
                self.lock.release()

    def look(self, path: Path | None = None) -> None:
        with self.lock:
            if not self._notices:
                return
            if self._lost:
                raise self._lost
            since, self._looked = self._looked, time.monotonic()
            for event in self._notices.read(timeout=0):
                if event.mask & flags.Q_OVERFLOW:
                    raise OSError(errno.ENOBUFS, "files came faster than they could be noted", str(self._folder))
                if event.mask & flags.IGNORED:
                    self._folders.pop(event.wd, None)
                elif event.wd in self._folders and event.name:
                    noting = self._note_folder if event.mask & flags.ISDIR else self._note_file
                    noting(self._folders[event.wd] / event.name, event, since)
            if not os.path.samestat(self._folder.stat(), self._root) or not self._folders:
                raise OSError(errno.ESTALE, "the folder was replaced", str(self._folder))

    def _note_file(self, path: Path, event: Event, since: float) -> None:
        if event.mask & flags.MOVED_FROM:
            self._moving = event.cookie, self.forget(path)
        elif event.mask & flags.MOVED_TO:
            cookie, arrival = self._moving
            self.overwritten += path in self.images
            self.place(path, (arrival or Arrival(UNKNOWN)) if cookie == event.cookie else Arrival(since))
        elif event.mask & flags.DELETE:
            self.forget(path)
        elif event.mask & flags.CLOSE_WRITE:
            if path in self.images or path in self._others:
                self.note(path, since).writing = False
            elif is_image_name(path):
                self.suspect(path)
        else:
            unread = self.images.get(path)
            self.overwritten += bool(unread and unread.written_here and not unread.writing)
            if event.mask & flags.MODIFY and not unread and path not in self._others:
                self.place(path, Arrival(since, in_place=True))
            arrival = self.note(path, since)
            if event.mask & flags.MODIFY:
                arrival.writing = arrival.written_here = True
                arrival.suspected = False

    def _note_folder(self, folder: Path, event: Event, since: float) -> None:
        assert self._notices
        if event.mask & flags.MOVED_FROM:
            for watch in [watch for watch, path in self._folders.items() if path.is_relative_to(folder)]:
                del self._folders[watch]
                with suppress(OSError):  # it is gone already
                    self._notices.rm_watch(watch)
        elif event.mask & (flags.CREATE | flags.MOVED_TO) and not is_system_folder(folder.name):
            with suppress(FileNotFoundError):
                for path, _ in walk(folder, self._skip, self._watch):
                    self.note(Path(path), since)

    def taken(self, path: Path, arrival: Arrival) -> float:
        if arrival.written_here:
            return arrival.since
        return min(arrival.since, time.monotonic() - (time.time() - path.stat().st_mtime) + _STAMP_LAG_S)

    def close(self) -> None:
        with self.lock:
            if self._notices:
                self._notices.close()
            self._notices = None
