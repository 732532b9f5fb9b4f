"""A station's data folder: the record, the pictures, and how long they are kept."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import Timeout

from ncedge.errors import NcedgeError, describe
from ncedge.formats.record import Record, RecordedPart, RecordLost
from ncedge.formats.storage import lock, write_whole
from ncedge.imaging.decoding import suffix_of
from ncedge.station.entries import Entry, overruled
from ncedge.station.faults import Faults
from ncedge.station.pictures import OVERLAY, PASSES, REJECTS, Pictures
from ncedge.station.retention import DAY_S, Ages
from ncedge.station.settings import Settings

_BACKLOG = 16  # parts whose pictures wait to be stored
_BACKLOG_BYTES = 1 << 30  # or fewer, if their frames are large
_PASS_BACKLOG = 0.25  # of that; the rest is kept free for rejects
_PASS_QUOTA = 1000  # megabytes
_HEAD_START_S = 0.01  # for the answer, before drawing its picture competes for the processor
_OVERLAY_SIZE = 800


class Archive:
    def __init__(self, settings: Settings, faults: Faults) -> None:
        self.folder, self._settings, self._faults = settings.data, settings, faults
        self.folder.mkdir(parents=True, exist_ok=True)
        self._folder_lock = lock(self.folder)
        try:
            self._folder_lock.acquire(timeout=0)
        except Timeout:
            raise NcedgeError(f"another station is using {self.folder}; choose another with --data") from None
        self._rejects = Pictures(self.folder / REJECTS, 1e6 * settings.quota)
        pass_quota = _PASS_QUOTA if settings.pass_quota is None else settings.pass_quota
        self._passes = Pictures(self.folder / PASSES, 1e6 * pass_quota)
        # Kept apart from the record, so that numbers are not given twice if that is lost.
        self._number_file = self.folder / "last-number.txt"
        noted = self._number_file.read_bytes().strip() if self._number_file.is_file() else b""
        self._noted = int(noted) if noted.isdigit() else 0
        self.record = Record(self.folder, max(self._noted, self._rejects.last_number, self._passes.last_number))
        with suppress(NcedgeError):  # on a full disk they wait for the next start
            self.record.add_unanswered()
        shortest_days = min(settings.picture_days or math.inf, settings.record_days or math.inf)
        self._ages = Ages(self.record, DAY_S * shortest_days)
        self._opener, self._storer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._storing: dict[int, Future[None]] = {}  # by number

    def open(self, unanswered: RecordedPart) -> Future[int | None]:
        """In the background, see to it that a part has this row if it gets no other. Gives its ticket."""
        return self._opener.submit(self._open, unanswered)

    def _open(self, unanswered: RecordedPart) -> int | None:
        with suppress(NcedgeError):  # its verdict raises the fault
            return self.record.open(unanswered)
        return None

    def add(self, part: RecordedPart, ticket: int | None = None) -> RecordedPart:
        """The part with its number, or as an error: a verdict that cannot be traced is not given."""
        try:
            part = self.record.add(part, ticket)
        except NcedgeError as error:
            self._faults.set("record", reason := f"the verdict cannot be recorded: {error}")
            return replace(overruled(part, reason), number=None)
        self._faults.set("record", None)
        return part

    def store_pictures(self, entry: Entry) -> None:
        """In the background."""
        if not ((number := entry.part.number) and entry.shots and self._pictures_of(entry.part).quota_bytes):
            return
        size = sum(shot.frame.nbytes for shot in entry.shots.values())
        backlog = len(self._storing) * max(1 / _BACKLOG, size / _BACKLOG_BYTES)
        if entry.part.verdict == "pass" and not (backlog < _PASS_BACKLOG and self._keeps_pass(entry)):
            return
        if backlog < 1:
            storing = self._storing[number] = self._storer.submit(self._store, entry)
            storing.add_done_callback(lambda _: self._storing.pop(number))
        else:
            self._faults.set("archive", "parts come faster than their images can be stored")

    def _keeps_pass(self, entry: Entry) -> bool:
        """Unless asked, not from a camera with no trigger: storing its every frame would wear the disk out."""
        frames = [shot.frame for shot in entry.shots.values()]
        filmed = not entry.part.trigger and any(isinstance(each.image, np.ndarray) and not each.file for each in frames)
        return self._settings.pass_quota is not None or not filmed

    def _pictures_of(self, part: RecordedPart) -> Pictures:
        return self._passes if part.verdict == "pass" else self._rejects

    def _store(self, entry: Entry) -> None:
        assert entry.part.number
        time.sleep(max(0, entry.finished + _HEAD_START_S - time.monotonic()))
        try:
            for view, shot in entry.shots.items():
                original = shot.frame.data()
                files = {suffix_of(original): original, OVERLAY: shot.picture(_OVERLAY_SIZE)}
                self._pictures_of(entry.part).add(entry.part.number, view, files)
        except Exception as error:
            self._faults.set("archive", f"a part's image was not stored: {describe(error)}")
            return
        self._faults.set("archive", None)

    def picture(self, part: RecordedPart, view: str | None = None, overlay: bool = True) -> Path | None:
        """A view's overlay or original image, once it is stored; by default of the view that decided."""
        if not part.number or view not in (None, *(each.name for each in part.views)):
            return None
        if storing := self._storing.get(part.number):
            wait([storing], self._settings.hang)
        return self._pictures_of(part).find(part.number, view or part.worst.name, overlay)

    def check(self) -> None:
        try:
            self.record.check()
        except RecordLost as error:
            self._faults.give_up("record", str(error))

    def tidy(self) -> bool:
        """Delete some of what is past its time or its quota. True if there may be more."""
        settings = self._settings
        self._ages.tick()
        try:
            rows, pictures = map(self._ages.last_older_than, (settings.record_days, settings.picture_days))
            if self.record.prune(rows, settings.record_quota and 1e6 * settings.record_quota):
                return True
            self._rejects.prune(max(rows, pictures))
            self._passes.prune(max(rows, pictures))
        except (NcedgeError, OSError) as error:
            self._faults.set("archive", f"old data was not deleted: {describe(error)}", "tidying")
        else:
            self._faults.set("archive", None, "tidying")
        self.note_last_number()
        return False

    def note_last_number(self) -> None:
        if (number := self.record.last_number) != self._noted:
            with suppress(OSError):  # on a full disk the record raises the fault
                write_whole(self._number_file, str(number).encode())
                self._noted = number

    def close(self) -> None:
        self._opener.shutdown()
        self._storer.shutdown()
        self.note_last_number()
        self.record.close()
        self._folder_lock.release()
