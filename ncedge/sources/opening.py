"""Which kind of source a name means."""

import os
import re
from pathlib import Path

from ncedge.sources.base import Source
from ncedge.sources.camera import Camera
from ncedge.sources.files import Files, Video
from ncedge.sources.watched import WatchedFolder

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm"}
_LIVE = re.compile(r"\d+|/dev/(video|v4l/).+|(rtsps?|https?)://.+|.+ ! .+", re.DOTALL)


def open_source(name: str, watch: bool = False, stall_s: float = 3.0, include_existing: bool = True) -> Source:
    """A source by what it looks like. A file or folder of that name comes first."""
    path = Path(name)
    if _LIVE.fullmatch(name) and not (os.path.isfile(name) or os.path.isdir(name)):  # noqa: PTH112, PTH113
        return Camera(name, stall_s)
    if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
        return Video(name)
    return WatchedFolder(path, stall_s, include_existing) if watch else Files(path)
