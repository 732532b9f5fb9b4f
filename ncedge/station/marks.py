"""An operator's marks: in the record, and as images and LabelMe files in the folders that training reads."""

import json
import re
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from ncedge.datasets.folders import is_image_name
from ncedge.datasets.verdicts import GOOD
from ncedge.errors import NcedgeError
from ncedge.formats.record import ONLY_VIEW, Mark, RecordedPart
from ncedge.formats.record_audit import STATION, Actor, Event
from ncedge.formats.storage import Schema, write_whole
from ncedge.imaging.decoding import decoded
from ncedge.station.archive import Archive
from ncedge.station.entries import shows_no_part
from ncedge.station.filed import FOLDERS, USED, notes_of

_UNNAMED, _HARMLESS = "defect", "harmless"  # labels that training does not take for a kind
_LONGEST_NAME = 40


class CannotMark(NcedgeError):
    """The part is not one that a model could learn from."""


class NotStored(CannotMark):
    pass


def _kind(name: str) -> str | None:
    name = " ".join(name.split())
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise ValueError(f"a defect's name has at most {_LONGEST_NAME} characters, all of them printable")
    if name.lower() in (*GOOD, _HARMLESS):
        raise ValueError(f"“{name}” cannot name a defect; mark the part as good")
    return None if name.lower() in ("", _UNNAMED) else name


Pixels = Annotated[float, Field(ge=0)]
Side = Annotated[float, Field(ge=1)]


class Opinion(Schema):
    """What an operator says of a part. On a good part, a place is a harmless one."""

    mark: Mark
    view: str | None = None  # that shows the defect
    defect: Annotated[str, AfterValidator(_kind)] | None = None
    places: list[tuple[Pixels, Pixels] | tuple[Pixels, Pixels, Side, Side]] = Field([], max_length=20)

    @model_validator(mode="after")
    def _names_only_defects(self) -> "Opinion":
        if self.defect and self.mark == "good":
            raise ValueError("a good part has no defect to name")
        return self


class Marks:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._lock = archive, threading.Lock()

    def set(self, part: RecordedPart, opinion: Opinion | None, by: Actor = STATION) -> list[Path]:
        """Mark a part, or with None undo that. Returns its filed images.

        Those are of the views that did not pass, and of the one that shows the defect. A part that passed and is
        marked as a defect is an escape.
        """
        assert part.number
        if part.kind == "master":
            raise CannotMark("a master part is there to test the model, so the model must not learn from it")
        views, shown = _views_to_file(part, opinion) if opinion else ([], None)
        pointed = None
        if opinion and (shown or opinion.defect):
            pointed = {"view": shown, "defect": opinion.defect, "places": opinion.places}
        mark = opinion.mark if opinion else None
        event = Event("marked", by, part.bundle, part.number, {"mark": mark, **(pointed or {})})
        with self._lock:
            former = [path for view in part.views for path in self._filed(self._archive.folder, part, view.name)]
            files: dict[Path, bytes] = {}
            for view in views:
                assert opinion
                files |= self._files(part, view, opinion, view == shown)
            with ExitStack() as undo:  # an image is filed only if the record says so
                for path, content in files.items():
                    _write(path, content, undo)
                self._archive.record.mark(part.number, mark, pointed, event.to_row())
                undo.pop_all()
            for path in sorted({*former, *map(notes_of, former)}.difference(files), key=is_image_name, reverse=True):
                path.unlink(missing_ok=True)
        return list(filter(is_image_name, files))

    def _files(self, part: RecordedPart, view: str, opinion: Opinion, shows_it: bool) -> dict[Path, bytes]:
        """A view's notes and then its image, so that no reader finds the image without them."""
        if not (original := self._original(part, view)):
            if part.verdict == "pass":  # an escape may be found long after, and still belongs in the record
                return {}
            raise NotStored("that image is not stored")
        kind = re.sub(r'[\\/:*?"<>|]|^\.|\.$', "_", opinion.defect or "")  # a folder's name, on Windows too
        path = _folder(self._archive.folder, part, view, opinion.mark) / kind / original.name
        image, places = original.read_bytes(), opinion.places if shows_it else []
        notes = {notes_of(path): _labelme(path, image, opinion, places)} if places or opinion.defect else {}
        return notes | {path: image}

    def _original(self, part: RecordedPart, view: str) -> Path | None:
        """A filed copy outlasts the stored picture, which the quota may have taken."""
        data = self._archive.folder
        copies = (path for root in (data, data / USED) for path in self._filed(root, part, view))
        return self._archive.picture(part, view, overlay=False) or next(copies, None)

    @staticmethod
    def _filed(root: Path, part: RecordedPart, view: str) -> list[Path]:
        paths = (path for mark in FOLDERS for path in _folder(root, part, view, mark).rglob(f"{part.number:010}.*"))
        return list(filter(is_image_name, paths))


def _folder(root: Path, part: RecordedPart, view: str, mark: Mark) -> Path:
    return root / FOLDERS[mark] / part.bundle / ("" if view == ONLY_VIEW else view)


def _write(path: Path, content: bytes, undo: ExitStack) -> None:
    before = path.read_bytes() if path.is_file() else None
    if content != before:
        write_whole(path, content)
        undo.callback(path.unlink if before is None else lambda: write_whole(path, before))


def _labelme(path: Path, image: bytes, opinion: Opinion, places: list[Any]) -> bytes:
    with decoded(image) as pixels:
        height, width = pixels.shape[:2]
    label, shapes = _HARMLESS if opinion.mark == "good" else opinion.defect or _UNNAMED, []
    for x, y, *sides in places:
        if x >= width or y >= height:
            raise CannotMark(f"the place {x:g},{y:g} lies outside the image, which has {width}×{height} pixels")
        far = [[min(x + sides[0], width), min(y + sides[1], height)]] if sides else []
        shapes.append({"label": label, "shape_type": "rectangle" if far else "point", "points": [[x, y], *far]})
    document = {
        "version": "5.0.0",
        "flags": {} if shapes else {label: True},
        "shapes": shapes,
        "imagePath": path.name,
        "imageData": None,
        "imageWidth": width,
        "imageHeight": height,
    }
    return json.dumps(document, indent=1).encode()


def _views_to_file(part: RecordedPart, opinion: Opinion) -> tuple[list[str], str | None]:
    """And the one of them that shows what the operator means, if that was said or is needed."""
    failed = [view for view in part.views if view.result["verdict"] in ("reject", "review")]
    escaped = part.verdict == "pass"
    if escaped and opinion.mark != "defect":
        raise CannotMark("a part that passed can only be marked as a defect")
    if not (escaped or failed):
        raise NotStored("an error has no image to mark")
    if any(shows_no_part(view.result) for view in failed):
        raise CannotMark("the frame is empty, so nothing can be learned from it")
    names = [view.name for view in failed]
    if not (escaped or opinion.places):
        return names, None
    choices = names if opinion.mark == "good" else [view.name for view in part.views]
    if (shown := opinion.view or (choices[0] if len(choices) == 1 else "")) not in choices:
        raise CannotMark(f"choose the view that shows the defect: {', '.join(choices)}")
    return list(dict.fromkeys([*names, shown])), shown
