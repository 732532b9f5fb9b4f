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


def files_in(folder: Path) -> list[Path]:
    """A user's files at any depth, in the order a camera numbers them: 9.png before 10.png."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [name for name in folders if not is_system_folder(name)]
        found += [Path(parent, name) for name in names if not _PREVIEW_FILE.fullmatch(name)]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def images_in(folder: Path) -> list[Path]:
    return images_among(files_in(folder))


def images_among(files: list[Path]) -> list[Path]:
    if others := [path for path in files if path.suffix.lower() in _UNSUPPORTED]:
        log.warning("Passed over images in an unsupported format: %s", name_some(others, 3))
    return list(filter(is_image_name, files))


def _raise(error: OSError) -> None:
    raise error


def find_images(sources: Iterable[Path]) -> list[Path]:
    """The files named, and the images in the folders named."""
    found = []
    for source in sources:
        if not source.exists():
            raise NcedgeError(f"{source}: no such file or folder")
        images = images_in(source) if source.is_dir() else [source]
        if not images:
            raise NcedgeError(f"{source} holds no images ({', '.join(sorted(SUFFIXES))})")
        found += images
    return found
