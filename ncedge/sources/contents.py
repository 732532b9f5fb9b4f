"""What a watched folder's files held when they were last whole, to tell a new image from an earlier one."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ncedge.imaging.headers import read_header
from ncedge.imaging.unfinished import end_marks

POLLED = 16  # of the newest files
_REMEMBERED = 10_000
_SAMPLES = 50_000  # bytes of a file

Version = tuple[int, int, int]


def version(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Content:
    version: Version
    checksum: int
    ends: frozenset[int]
    uncompressed: bool

    @classmethod
    def of(cls, status: os.stat_result, data: bytes) -> "Content":
        """Raises `ImageError` unless it is an image."""
        header = read_header(data)
        checksum = zlib.crc32(data[:: len(data) // _SAMPLES | 1])
        return cls(version(status), checksum, end_marks(data, header), bool(header.raster))

    def still_shows(self, earlier: "Content") -> bool:
        """Whether it has not all been overwritten. In an uncompressed file, not even a new header would show."""
        return bool(self.ends & earlier.ends) and (self.uncompressed or self.checksum != earlier.checksum)


class Contents(dict[Path, Content]):
    """The newest last."""

    def __init__(self) -> None:
        super().__init__()
        self._differing: set[Path] = set()

    def note(self, path: Path, content: Content) -> None:
        self.pop(path, None)
        self[path] = content
        self._differing.discard(path)
        if len(self) > _REMEMBERED:
            del self[next(iter(self))]

    def poll(self) -> list[Path]:
        """The newest files that had changed at the last poll too, so that any notice of it is overdue."""
        overdue, self._differing, found = self._differing, set(), []
        for path, content in list(islice(reversed(self.items()), POLLED)):
            with suppress(OSError):
                if (now := version(path.stat())) != content.version and path in overdue:
                    self[path] = replace(content, version=now)
                    found.append(path)
                elif now != content.version:
                    self._differing.add(path)
        return found
