"""A project's folder, and the notes by which the studio knows what is up to date in it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ncedge.calibration.limits import MIN_PARTS
from ncedge.formats.storage import MANIFEST, Schema, digest, json_digest, write_whole
from ncedge.studio.marking.settings_file import marks_a_piece
from ncedge.studio.shelves import Shelves

N = TypeVar("N", bound=Schema)

SHEET = "model-suspects.jpg"  # where training shows the images that stopped it
SETTINGS, MODEL, BUNDLE, REPORT, APPROVED, NOTES = "part.yaml", "model", "bundle", "report.html", "approved", ".studio"


class Trained(Schema):
    """What the model was made from."""

    model: str  # its checksum
    settings: str  # a digest
    seen: dict[str, bool]  # by shelf and stamp, whether the image was learned
    defects: str  # a digest, with their kinds and places
    harmless: tuple[str, ...] = ()  # the images with harmless places, each with the stamps of its marks
    findings: list[str]  # of the last training, in sentences


class Questioned(Schema):
    """Good images that look defective."""

    paths: tuple[str, ...] = ()


class Tested(Schema):
    bundle: str  # its checksum
    images: str  # a digest
    figures: dict[str, int]


class Version(Schema):
    """An approved bundle."""

    number: int
    folder: str  # from the project's
    checksum: str
    draft: str  # the checksum of the bundle that it is a copy of
    masters: str  # a digest
    by: str
    time: str
    limits: dict[str, float]
    figures: dict[str, int]


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, self.shelves = folder, Shelves(folder)
        self.name = re.sub(r"[^\w-]+", "-", folder.resolve().name).strip("-") or "product"

    def note(self, kind: type[N]) -> N | None:
        """A note that is missing or damaged only means that its work is done again."""
        return _read(self._note_path(kind), kind)

    def keep(self, note: Schema) -> None:
        write_whole(self._note_path(type(note)), json.dumps(note.model_dump()).encode())

    def _note_path(self, kind: type[Schema]) -> Path:
        return self.folder / NOTES / f"{kind.__name__.lower()}.json"

    def manifest(self, name: str) -> dict[str, Any]:
        """Of the model or the bundle, or empty. It is not checked, as that would read every part."""
        with suppress(OSError, ValueError):
            return json.loads((self.folder / name / MANIFEST).read_bytes())
        return {}

    def checksum(self, name: str) -> str:
        return self.manifest(name).get("checksum", "")

    def settings_digest(self) -> str:
        """Of the settings file and the masks beside it."""
        files = sorted([*self.folder.glob(SETTINGS), *self.folder.glob("*.png")])
        return json_digest([digest(file) for file in files])

    def has_pieces(self) -> bool:
        return marks_a_piece(self.folder / SETTINGS)

    def fewest_images(self) -> int:
        """Only training can tell how many pieces an image holds."""
        return 1 if self.has_pieces() else MIN_PARTS

    def versions(self) -> list[Version]:
        """The oldest first."""
        found = (_read(file, Version) for file in self.folder.glob(f"{APPROVED}/[0-9]*/version.json"))
        return sorted(filter(None, found), key=lambda version: version.number)


def _read(file: Path, kind: type[N]) -> N | None:
    with suppress(OSError, ValueError):
        return kind.model_validate(json.loads(file.read_bytes()))
    return None
