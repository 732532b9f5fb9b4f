"""Rejected images, under a quota."""

from collections import deque
from pathlib import Path

from ncedge.formats.storage import write_whole


class Archive:
    """Images of parts that did not pass, by result number. The oldest make room for the newest."""

    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self.folder, self._quota = folder, quota_bytes
        self._files = deque((path, path.stat().st_size) for path in sorted(folder.glob("[0-9]" * 10 + ".*")))
        self._used = sum(size for _, size in self._files)

    def add(self, number: int, files: dict[str, bytes]) -> None:
        """Store a result's files, given by suffix."""
        if (size := sum(map(len, files.values()))) > self._quota:
            return
        while self._used + size > self._quota:
            oldest, freed = self._files.popleft()
            oldest.unlink(missing_ok=True)
            self._used -= freed
        for suffix, data in files.items():
            write_whole(path := self.folder / f"{number:010}{suffix}", data)
            self._files.append((path, len(data)))
            self._used += len(data)

    def overlay(self, number: int) -> Path:
        return self.folder / f"{number:010}.overlay.jpg"

    def original(self, number: int) -> Path | None:
        return next((path for path in self.folder.glob(f"{number:010}.*") if path != self.overlay(number)), None)
