"""Finding image files."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ncedge.errors import NcedgeError, name_some

log = logging.getLogger(__name__)

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
_UNSUPPORTED = {".avif", ".dng", ".exr", ".gif", ".heic", ".heif", ".j2k", ".jp2", ".jxl"}
_VIDEO = re.compile(
    r"\.(3gp|asf|avi|dav|flv|h?26[45]|hevc|m2?ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mxf|ogv|ts|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)
# Previews, recycle bins and snapshots. Those of Linux and macOS are hidden by a leading dot.
_SYSTEM_FOLDER = re.compile(
    r"\..*|__macosx|network trash folder|temporary items|lost\+found"
    r"|\$recycle\.bin|recycler|system volume information|found\.\d{3}"  # Windows
    r"|@(eadir|tmp|sharebin|recycle|recently-snapshot|__thumb|transcode)|#(recycle|snapshot)"  # Synology and QNAP
    r"|~snapshot|trashbox|network recycle bin|recycle bin|_*thumb(nail)?s",
    re.IGNORECASE,
)
_PREVIEW_FILE = re.compile(r"\..*|syno(photo|file)_thumb.*|albumart(small|_\{.*)\.jpg", re.IGNORECASE)


def is_system_folder(name: str) -> bool:
    return bool(_SYSTEM_FOLDER.fullmatch(name))


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not _PREVIEW_FILE.fullmatch(path.name)


def is_video_name(path: Path) -> bool:
    return bool(_VIDEO.fullmatch(path.suffix))


def is_unread(path: Path) -> bool:
    """Whether a user may expect it to be read as an image, although it is not."""
    return path.suffix.lower() in _UNSUPPORTED or is_video_name(path)


def files_in(folder: Path) -> list[Path]:
    """A user's files at any depth, in the order a camera numbers them: 9.png before 10.png."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        # LabelMe's exports put a preview of each image, with its shapes drawn in, beside the images' folder.
        previews = [name for name in folders if name.endswith("Visualization") and "JPEGImages" in folders]
        folders[:] = [name for name in folders if not (is_system_folder(name) or name in previews)]
        found += [Path(parent, name) for name in names if not _PREVIEW_FILE.fullmatch(name)]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def images_in(folder: Path) -> list[Path]:
    return images_among(files_in(folder))


def images_among(files: list[Path], videos: bool = False) -> list[Path]:
    if others := [path for path in files if is_unread(path) and not (videos and is_video_name(path))]:
        warn_of_unread(others)
    return [path for path in files if is_image_name(path) or (videos and is_video_name(path))]


def warn_of_unread(paths: list[Path]) -> None:
    log.warning("Passed over videos, or images in an unsupported format: %s", name_some(paths, 3))


def _raise(error: OSError) -> None:
    raise error


def find_images(sources: Iterable[Path], videos: bool = False) -> list[Path]:
    """The files named, and the images in the folders named, perhaps with the videos."""
    found = []
    for source in sources:
        if not source.exists():
            raise NcedgeError(f"{source}: no such file or folder")
        images = images_among(files_in(source), videos) if source.is_dir() else [source]
        if not images:
            raise NcedgeError(f"{source} holds no images ({', '.join(sorted(SUFFIXES))})")
        found += images
    return found
