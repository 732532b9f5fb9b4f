"""The stored pictures of parts, under a quota."""

import threading
from collections import deque
from pathlib import Path

from ncedge.formats.record import ONLY_VIEW
from ncedge.formats.storage import write_whole

REJECTS, PASSES = "rejects", "passes"  # in the data folder
OVERLAY = ".overlay.jpg"
_ORIGINALS = (".png", ".jpg", ".bmp", ".tiff", ".webp", ".ppm")


class Pictures:
    """One folder of images, by part number and view. The oldest make room for the newest."""

    def __init__(self, folder: Path, quota_bytes: float) -> None:
        self.folder, self.quota_bytes, self._lock = folder, quota_bytes, threading.Lock()
        self._files = deque((path.name, path.stat().st_size) for path in sorted(folder.glob("[0-9]" * 10 + ".*")))
        self._used = sum(size for _, size in self._files)

    @property
    def last_number(self) -> int:
        return int(self._files[-1][0][:10]) if self._files else 0

    def _path(self, number: int, view: str, suffix: str) -> Path:
        return self.folder / f"{number:010}{'' if view == ONLY_VIEW else f'.{view}'}{suffix}"

    def add(self, number: int, view: str, files: dict[str, bytes]) -> None:
        """Store a view's files, given by suffix."""
        if (size := sum(map(len, files.values()))) > self.quota_bytes:
            return
        with self._lock:
            while self._used + size > self.quota_bytes:
                self._delete_oldest()
            for suffix, data in files.items():
                write_whole(path := self._path(number, view, suffix), data)
                self._files.append((path.name, len(data)))
                self._used += len(data)

    def prune(self, up_to: int) -> None:
        """Delete the pictures of the parts up to this number."""
        with self._lock:
            while self._files and int(self._files[0][0][:10]) <= up_to:
                self._delete_oldest()

    def _delete_oldest(self) -> None:
        name, size = self._files.popleft()
        self._used -= size
        (self.folder / name).unlink(missing_ok=True)

    def find(self, number: int, view: str, overlay: bool) -> Path | None:
        paths = (self._path(number, view, suffix) for suffix in ([OVERLAY] if overlay else _ORIGINALS))
        return next((path for path in paths if path.is_file()), None)
