"""Reading a drawing from a file for `--config`, and writing it back among the file's other settings."""

import io
import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from ncedge.errors import NcedgeError
from ncedge.formats.products import Box
from ncedge.formats.storage import Schema, json_digest, write_whole
from ncedge.formats.validation import checked
from ncedge.formats.yaml_files import check_case, read_text, read_yaml
from ncedge.settings.branches import Location
from ncedge.settings.config import MarkedPiece
from ncedge.settings.counting import Concept, CountSettings
from ncedge.settings.loading import PRESETS
from ncedge.studio.marking.masks import Area, Mask, outlines_in
from ncedge.studio.marking.trial import try_settings
from ncedge.training.survey import Survey

Example = TypeVar("Example", Concept, MarkedPiece)


class Ignored(Schema):
    areas: tuple[Area, ...] = ()
    painted: bool = False  # the mask holds more than these areas


class Drawing(Schema):
    """What the page edits, in pixels of the upright images."""

    roi: Box | None = None
    smallest_defect: Annotated[float, Field(ge=1)] | None = None
    ignored: Ignored = Ignored()
    concepts: tuple[Concept, ...] = ()  # with absolute paths
    piece: MarkedPiece | None = None  # likewise
    free_pose: bool = False


class _Counted(BaseModel):
    concepts: tuple[Concept, ...] = ()


class _Branches(BaseModel):
    count: _Counted | None = None


class _Stored(BaseModel):
    """The keys that hold a drawing. The others are left for training to check, since they depend on the preset."""

    roi: Box | None = None
    smallest_defect: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    ignore: Location | None = None
    piece: MarkedPiece | None = None
    free_pose: bool | None = None
    branches: _Branches | None = None
    encoders: dict[str, str | None] = {}

    @property
    def concepts(self) -> tuple[Concept, ...]:
        return self.branches.count.concepts if self.branches and self.branches.count else ()


class SettingsFile:
    """Each call reads the file anew, so that what an editor changed meanwhile is kept."""

    def __init__(self, path: Path, survey: Survey) -> None:
        self.path, self._survey, self._folder = path, survey, path.parent.resolve()
        self.shape = survey.shape  # the images' (height, width), which the mask takes

    def revision(self) -> str:
        """Changes whenever the drawing does."""
        return json_digest(self.drawing().model_dump())

    def drawing(self) -> Drawing:
        stored, mask = self._stored(), self.mask()
        return Drawing(
            roi=stored.roi,
            smallest_defect=stored.smallest_defect,
            piece=stored.piece and self._anchored(stored.piece),
            free_pose=bool(stored.free_pose),
            ignored=Ignored(areas=mask.areas, painted=bool(mask.painted.any())),
            concepts=tuple(map(self._anchored, stored.concepts)),
        )

    def _anchored(self, example: Example) -> Example:
        return example.model_copy(update={"image": example.image and os.path.normpath(self._folder / example.image)})

    def mask(self) -> Mask:
        name = self._stored().ignore
        return Mask.read(self._folder / name, self.shape) if name else Mask((), np.zeros(self.shape, bool))

    def save(self, changes: Drawing) -> None:
        """Write the fields that `changes` was given, if training takes them. Other keys and comments stay."""
        given, stored, yaml = changes.model_fields_set, self._stored(), YAML()
        yaml.preserve_quotes, yaml.width = True, 4096
        text = read_text(self.path) if self.path.exists() else ""
        settings, output = yaml.load(text), io.BytesIO()
        if settings is None:  # the file holds comments at most
            settings = {}
            output.write((text and text.rstrip() + "\n").encode())
        if "concepts" in given:
            self._set_concepts(settings, changes.concepts, stored)
        values: dict[str, Any] = {}
        if "roi" in given:
            values["roi"] = changes.roi and _on_one_line(changes.roi)
        if "smallest_defect" in given:
            width = changes.smallest_defect
            values["smallest_defect"] = int(width) if width and width.is_integer() else width
        if "piece" in given:
            piece = changes.piece
            values["piece"] = piece and f"{self._relative(piece.image)}:{','.join(map(str, piece.box))}"
        if "free_pose" in given:
            values["free_pose"] = changes.free_pose
        mask = self.mask()
        if "ignored" in given:
            mask = mask.redrawn(changes.ignored.areas, changes.ignored.painted)
            values["ignore"] = self._mask_name(stored.ignore) if mask.pixels().any() else None
        # A key that is no longer used becomes null: deleting it would take the comments below it along.
        settings.update({key: value for key, value in values.items() if value or key in settings})
        if settings:
            yaml.dump(settings, output)
        try_settings(output.getvalue(), self.path, mask.pixels(), self._survey)
        if values.get("ignore"):
            write_whole(self._folder / values["ignore"], mask.png())
        write_whole(self.path.resolve(), output.getvalue())

    def _stored(self) -> _Stored:
        typed, origin = read_yaml(self.path) if self.path.exists() else {}, f"{self.path}: "
        stored, branches = checked(_Stored, typed, self.path), typed.get("branches") or {}
        for section, schema in ((typed, _Stored), (branches, _Branches), (branches.get("count"), _Counted)):
            check_case(section, schema.model_fields, origin)
        return stored

    def _set_concepts(self, settings: dict[str, Any], concepts: tuple[Concept, ...], stored: _Stored) -> None:
        branches = settings["branches"] = settings.get("branches") or {}
        if not concepts:
            branches.pop("count", None)
            return
        encoders = read_yaml(PRESETS["default"])["encoders"] | stored.encoders
        new = {"kind": "count", "encoder": next((name for name, source in encoders.items() if source), None)}
        checked(CountSettings, new | {"concepts": concepts})
        branches["count"] = branches.get("count") or new
        branches["count"]["concepts"] = [
            {"name": each.name, "image": self._relative(each.image), "box": _on_one_line(each.box)}
            if each.image and each.box
            else each.name
            for each in concepts
        ]

    def _relative(self, image: str) -> str:
        return Path(os.path.relpath(image, self._folder)).as_posix()

    def _mask_name(self, former: str | None) -> str:
        """A mask that `mark` did not draw for this file is never replaced."""
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        return next(
            name
            for name in (f"{self.path.stem}.ignore{suffix}.png" for suffix in suffixes)
            if not (self._folder / name).exists() or (name == former and outlines_in(self._folder / name))
        )


def examples_in(path: Path) -> set[str]:
    """The images on which a settings file marks something, as absolute paths."""
    stored = _stored_in(path)
    images = [each.image for each in (*stored.concepts, stored.piece) if each]
    return {os.path.normpath(path.parent.resolve() / image) for image in images if image}


def marks_a_piece(path: Path) -> bool:
    """A file that cannot be read marks none. Marking and training say what is wrong with it."""
    with suppress(NcedgeError, OSError):
        return bool(_stored_in(path).piece)
    return False


def _stored_in(path: Path) -> _Stored:
    return checked(_Stored, read_yaml(path), path) if path.exists() else _Stored()


def _on_one_line(box: Box) -> CommentedSeq:
    sequence = CommentedSeq(box)
    sequence.fa.set_flow_style()
    return sequence
