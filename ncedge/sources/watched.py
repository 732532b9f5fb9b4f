"""A folder into which a camera writes its files."""

import heapq
import time
from contextlib import suppress
from pathlib import Path

from ncedge.datasets.folders import is_image_name
from ncedge.errors import ImageError, NcedgeError, describe
from ncedge.imaging.decoding import LARGE_BYTES, decode_image, read_bytes
from ncedge.sources.arrivals import Arrival, Arrivals
from ncedge.sources.base import UNKNOWN, Feed, Frame
from ncedge.sources.contents import POLLED, Content, Contents
from ncedge.sources.shared_folder import SharedArrivals
from ncedge.sources.writers import is_being_written, needs_listing

_RETRY_S = 0.5
_POLL_S = 0.25  # between looks for what Linux does not tell of
_WRITER_S = 0.001  # a file is still open for a moment after the notice that it was closed


class WatchedFolder(Feed):
    """Each image that appears or changes, once it is finished. One that is not within `stall_s` becomes a fault."""

    def __init__(
        self, folder: Path, stall_s: float, include_existing: bool, skip: Path | None = None, delay_s: float = 0
    ) -> None:
        super().__init__(str(folder), stall_s)
        if not folder.is_dir():
            raise NcedgeError(f"{folder}: no such folder")
        if skip and folder.resolve().is_relative_to(skip.resolve()):
            raise NcedgeError(f"{folder} cannot be watched, because {skip} is where its images are written")
        self._folder, self._skip, self._include_existing, self._delay_s = folder, skip, include_existing, delay_s
        self._arrivals, self._contents = _arrivals_in(folder, skip), Contents()
        self._looked = self._polled = time.monotonic()
        self._trouble: str | None = None
        self._newest = 0.0  # the last change to an image that was dealt with, by the folder's clock
        self._reading = False
        self._existing = self._start(include_existing)

    @property
    def last_arrival(self) -> float:
        return self._arrivals.last_change

    @property
    def busy(self) -> bool:
        return bool(self._arrivals.images or self._reading or self._waiting or self._handed_on)

    def _start(self, read_unseen: bool) -> list[float]:
        """Returns the time of each image's last change. Nothing is known of the age of those that are there."""
        files = self._arrivals.start()
        changes = {name: status.st_ctime for name, status in files.items() if is_image_name(Path(name))}
        unseen = [name for name, changed in changes.items() if read_unseen and changed > self._newest]
        with self._arrivals.lock:
            unseen += [str(path) for path in self._arrivals.images if str(path) in files]
            self._arrivals.images.clear()
            for name in sorted(unseen, key=lambda name: (files[name].st_mtime_ns, name)):
                self._arrivals.note(Path(name), UNKNOWN)
        self._newest = max(changes.values(), default=self._newest)
        for name in reversed(heapq.nlargest(POLLED, changes.keys() - set(unseen), key=changes.__getitem__)):
            with suppress(ImageError):
                self._contents.note(Path(name), Content.of(files[name], read_bytes(Path(name))))
        return list(changes.values())

    def passed_over_since(self, moment: float) -> int:
        return sum(changed > moment for changed in self._existing)

    def request(self, deadline: float) -> None:
        self._arrivals.hurry()

    def _produce(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    self._turn()
                except OSError as error:
                    former, self._trouble = self._trouble, describe(error)
                    if not former:
                        self._put(self._outage(self._trouble))
                    self._closed.wait(_RETRY_S)
        finally:
            self._arrivals.close()

    def _turn(self) -> None:
        if self._trouble or time.monotonic() - self._polled > _POLL_S:
            self._poll()
        if self._trouble:
            self._start(read_unseen=True)
            self._trouble = None
            self._put(Frame(self.name))
        self._arrivals.look()
        self._looked = time.monotonic()
        self._hand_on()
        self._arrivals.wait()

    def _poll(self) -> None:
        """Linux tells neither of a share that is mounted here, nor of writes through a memory map."""
        self._polled = time.monotonic()
        if isinstance(self._arrivals, SharedArrivals):
            return
        if needs_listing(self._folder):
            self._arrivals.close()
            self._arrivals = SharedArrivals(self._folder, self._skip)
            self._start(self._include_existing)
            return
        with self._arrivals.lock:
            for path in self._contents.poll():
                self._arrivals.suspect(path)

    def _hand_on(self) -> None:
        arrivals = self._arrivals
        with arrivals.lock:
            waiting = list(arrivals.images.items())
        for path, arrival in waiting:
            if self._closed.is_set():
                return
            self._reading = True
            frame = None if arrival.writing or arrival.flaw else self._read(path, arrival)
            with arrivals.lock:
                overdue = arrivals.images.get(path) is arrival and time.monotonic() - arrival.changed > self._stall_s
                if not frame and overdue:
                    arrivals.set_aside(path, arrival)  # if it is finished later, it is still as old as it is
                    flaw = arrival.flaw or "the file was never finished"
                    frame = Frame(str(path), fault=flaw, taken=arrival.since, arrived=arrival.changed)
                self.dropped, arrivals.overwritten = self.dropped + arrivals.overwritten, 0
            if frame:
                self._put(frame)
                self._looked = time.monotonic()
            self._reading = False

    def _read(self, path: Path, arrival: Arrival) -> Frame | None:
        """None unless the file was whole, and did not change while it was read."""
        arrivals, changed = self._arrivals, arrival.changed
        try:
            if is_being_written(path, local=not isinstance(arrivals, SharedArrivals)):
                self._closed.wait(min(_WRITER_S, (time.monotonic() - changed) / 2))  # soon at first
                return None
            taken, status = arrivals.taken(path, arrival) - self._delay_s, path.stat()
            data, flaw = read_bytes(path), None
        except (ImageError, OSError) as error:
            flaw = describe(error)
        with arrivals.lock:
            arrivals.look(path)
            if arrivals.images.get(path) is not arrival or arrival.changed != changed:
                return None
            arrival.flaw = flaw
            if flaw:
                return None
            arrivals.forget(path)  # a change from now on is the next image
        try:
            content, earlier = Content.of(status, data), self._contents.get(path)
            if earlier and arrival.suspected and content.checksum == earlier.checksum:
                return None
            if earlier and arrival.in_place and content.still_shows(earlier):
                raise ImageError("the file is unfinished: it still holds some or all of the image before it")
            pixels = decode_image(data)
        except ImageError as error:
            with arrivals.lock:  # or it is the rest of this one
                again = arrivals.images.setdefault(path, arrival)
                again.since, again.in_place, arrival.flaw = arrival.since, arrival.in_place, str(error)
            return None
        self._contents.note(path, content)
        self._newest = max(self._newest, status.st_ctime)
        if pixels.nbytes > LARGE_BYTES:
            return Frame(str(path), data, taken=taken, arrived=changed)
        return Frame(str(path), pixels, taken=taken, file=data, arrived=changed)

    def _silence(self) -> str | None:
        hangs = time.monotonic() - self._looked > 2 * self._stall_s
        return self._trouble or (f"{self.name} does not answer" if hangs else None)


def _arrivals_in(folder: Path, skip: Path | None) -> Arrivals:
    if needs_listing(folder):
        return SharedArrivals(folder, skip)
    from ncedge.sources.local_folder import LocalArrivals

    return LocalArrivals(folder, skip)
