"""The images that an operator's marks have filed for training. It reads a data folder or a copy, beside its station."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ncedge.datasets.folders import is_image_name
from ncedge.formats.record import DATABASE, ONLY_VIEW, Mark, RecordedPart
from ncedge.formats.record_search import find_part
from ncedge.station.pictures import OVERLAY, PASSES, REJECTS

FOLDERS: dict[Mark, str] = {"good": "false-rejects", "defect": "defects"}
USED = "used"  # holds those folders again, for what a model has learned

_NUMBERED = "[0-9]" * 10 + ".*"


@dataclass(frozen=True)
class FiledMark:
    number: int
    bundle: str  # the name under which its product is selected
    view: str
    mark: Mark
    defect: str | None  # the subfolder that names its kind
    path: Path  # of the image
    digest: str  # of what the operator said of it


def notes_of(image: Path) -> Path:
    """The LabelMe file that says where the defect is, and what it is called."""
    return image.with_suffix(".json")


def unused_marks(data: Path) -> list[FiledMark]:
    """Oldest first."""
    found = []
    for mark, folder in FOLDERS.items():
        for path in filter(is_image_name, (data / folder).glob(f"*/**/{_NUMBERED}")):
            (bundle, *below), view = path.relative_to(data / folder).parent.parts, _view_in(path)
            kinds = below if view == ONLY_VIEW else below[1:]
            defect = kinds[0] if kinds and mark == "defect" else None
            found.append(FiledMark(int(path.name[:10]), bundle, view, mark, defect, path, _digest(path)))
    return sorted(found, key=lambda each: (each.number, each.view))


def mark_used(data: Path, marks: Iterable[FiledMark]) -> None:
    """Move them out of the next update's way, but for those that the operator has changed since they were listed."""
    for mark in marks:
        if _digest(mark.path) == mark.digest:
            target = data / USED / mark.path.relative_to(data)
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # it was withdrawn, or has no notes
                mark.path.replace(target)
                notes_of(target).unlink(missing_ok=True)
                notes_of(mark.path).replace(notes_of(target))


def stored_images(data: Path, bundle: str, view: str, limit: int) -> list[tuple[RecordedPart, Path]]:
    """Up to `limit` parts that passed and as many that did not, newest first, each with its image as inspected."""
    found: list[tuple[RecordedPart, Path]] = []
    for folder in (REJECTS, PASSES) if (data / DATABASE).is_file() else ():
        paths = sorted((data / folder).glob(_NUMBERED), reverse=True)
        originals = (path for path in paths if not path.name.endswith(OVERLAY) and _view_in(path) == view)
        parts = ((find_part(data, int(path.name[:10])), path) for path in originals)
        found += islice(((part, path) for part, path in parts if part and part.bundle == bundle), limit)
    return sorted(found, key=lambda each: each[1].name, reverse=True)


def _view_in(image: Path) -> str:
    return image.stem[11:] or ONLY_VIEW


def _digest(image: Path) -> str:
    try:
        return hashlib.sha256(notes_of(image).read_bytes()).hexdigest()
    except FileNotFoundError:
        return ""
