"""A project's images. Each use has a folder, called a shelf here, so where an image lies is all that is known of it."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ncedge.datasets.folders import SUFFIXES, is_image_name, is_system_folder
from ncedge.datasets.labels import TRAINING
from ncedge.datasets.verdicts import GOOD
from ncedge.errors import NcedgeError
from ncedge.formats.storage import json_digest, write_whole
from ncedge.imaging.decoding import check_pixels, decoded

# An image belongs to the first of these folders that holds it.
FOLDERS = {
    "good": "train/good",
    "confirmed": "confirmed",  # good parts that look odd
    "defects": "defects",
    "test-good": "test/good",
    "test-bad": "test",
    "master-good": "masters/good",
    "master-bad": "masters/bad",
    "from-station": "from-station",  # rejects that an operator called good
    "removed": "removed",
}
_UNNAMED = {"defects": "", "test-bad": "bad"}  # the shelves with a subfolder for each kind, and that for no kind
BESIDE = (".json", "_mask.png")  # after an image's stem, the files that say where its defect is
_KIND = re.compile(r"\w[\w .,+()-]{0,39}")


@dataclass(frozen=True)
class Shelved:
    path: str  # from the project's folder
    kind: str
    stamp: str  # changes with the content, and outlasts a move
    places: str  # the stamps of the files beside it


class Shelves:
    def __init__(self, root: Path) -> None:
        self._root = root

    def images(self, shelf: str) -> list[Shelved]:
        """In the order in which a camera numbers them. The page asks often, so this builds no `Path`."""
        found = []
        for parent, folders, names in os.walk(self._root / FOLDERS[shelf], followlinks=True):
            here = Path(parent).relative_to(self._root).as_posix()
            folders[:] = [sub for sub in folders if not is_system_folder(sub) and shelf_of(f"{here}/{sub}/") == shelf]
            kind, present = _kind_in(shelf, here), set(names)
            for name in names:
                stem, dot, suffix = name.rpartition(".")
                if dot + suffix.lower() in SUFFIXES and not name.startswith(".") and not name.endswith(BESIDE):
                    places = [_stamp(parent, stem + end) for end in BESIDE if stem + end in present]
                    found.append(Shelved(f"{here}/{name}", kind, _stamp(parent, name), " ".join(places)))
        return sorted(found, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.path))

    def file(self, path: str) -> Path:
        """The image at a path that the page names."""
        if ".." in Path(path).parts or not shelf_of(path) or not is_image_name(Path(path)):
            raise NcedgeError(f"{path} is no image of this project")
        if not (file := self._root / path).is_file():
            raise NcedgeError(f"{file.name} is no longer there. Another tab or program has moved it.")
        return file

    def add(self, shelf: str, kind: str, name: str, data: bytes) -> str | None:
        """Store a file if it is a usable image, and return its path. None if the shelf has it already."""
        wanted = self._folder(shelf, kind) / Path(name).name
        if not is_image_name(wanted) or wanted.name.endswith(BESIDE):
            raise NcedgeError("only photos in PNG, JPEG, TIFF, BMP, WebP or PNM files can be added")
        with decoded(data) as pixels:
            check_pixels(pixels)
        if not (target := _free(wanted, data)).exists():
            write_whole(target, data)
            return target.relative_to(self._root).as_posix()
        return None

    def add_beside(self, path: str, end: str, data: bytes) -> None:
        if end not in BESIDE or (target := beside(self.file(path), end)).exists():
            raise NcedgeError(f"{path} takes no further {end} file")
        write_whole(target, data)

    def move(self, paths: Sequence[str], shelf: str, kind: str | None = None, copy: bool = False) -> list[str]:
        """Take images to a shelf, with the files that say where their defects are. With None, each keeps its kind."""
        moved = []
        for path, file in [(path, self.file(path)) for path in paths]:
            own = _kind_in(shelf_of(path), path.rpartition("/")[0])
            target = (folder := self._folder(shelf, own if kind is None else kind)) / file.name
            if target != file:
                folder.mkdir(parents=True, exist_ok=True)
                target = _free(target, file.read_bytes() if copy else None)
                self._carry(file, target, copy)
            moved.append(target.relative_to(self._root).as_posix())
        return moved

    def _carry(self, file: Path, target: Path, copy: bool) -> None:
        if copy:
            write_whole(target, file.read_bytes())
            return
        sources = {end: beside(file, end) for end in BESIDE}
        if (truth := self._root / "ground_truth" / file.parent.name / f"{file.stem}_mask.png").exists():
            sources["_mask.png"] = truth
        shutil.move(file, target)
        for end, source in sources.items():
            if source.exists():
                shutil.move(source, beside(target, end))

    def _folder(self, shelf: str, kind: str) -> Path:
        if shelf not in _UNNAMED:
            return self._root / FOLDERS[shelf]
        if (kind := kind.strip()).lower() in GOOD or TRAINING.fullmatch(kind) or is_system_folder(kind):
            raise NcedgeError(f"“{kind}” cannot be the name of a defect")
        if kind and not _KIND.fullmatch(kind):
            raise NcedgeError("a defect's name has up to 40 letters, digits, spaces and dashes")
        return self._root / FOLDERS[shelf] / (kind or _UNNAMED[shelf])


def shelf_of(path: str) -> str:
    return next((shelf for shelf, folder in FOLDERS.items() if path.startswith(f"{folder}/")), "")


def beside(image: Path, end: str) -> Path:
    return image.with_name(image.stem + end)


def digest_of(*lists: Sequence[Shelved]) -> str:
    return json_digest([[each.path, each.stamp, each.places] for images in lists for each in images])


def _kind_in(shelf: str, folder: str) -> str:
    kind = folder.removeprefix(FOLDERS[shelf]).lstrip("/").partition("/")[0]
    return kind if shelf in _UNNAMED and kind != _UNNAMED[shelf] else ""


def _stamp(folder: str, name: str) -> str:
    try:
        facts = os.stat(f"{folder}/{name}")  # noqa: PTH116
    except FileNotFoundError:  # it was moved just now, or is a link to nothing
        return name
    return f"{name} {facts.st_size} {facts.st_mtime_ns}"


def _free(wanted: Path, data: bytes | None) -> Path:
    """That path or a numbered one, whose stem no other image has. Or the one among them that holds just `data`."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    ends = {*SUFFIXES, *map(str.upper, SUFFIXES), wanted.suffix, *BESIDE}
    return next(
        path
        for path in itertools.chain([wanted], numbered)
        if not any(beside(path, end).exists() for end in ends) or (data and path.exists() and path.read_bytes() == data)
    )
