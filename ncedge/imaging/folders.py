"""Finding image files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ncedge.errors import NcedgeError

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def images_in(folder: Path) -> list[Path]:
    """Image files at any depth, in the order a camera numbers them: 9.png before 10.png."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [path for name in names if is_image_name(path := Path(parent, name))]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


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
