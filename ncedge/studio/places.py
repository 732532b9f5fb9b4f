"""Where an image's defects and harmless places are, kept as LabelMe's file beside it."""

import json
from pathlib import Path
from typing import Any, Literal

from ncedge.datasets.annotations import read_outlines
from ncedge.datasets.verdicts import HARMLESS
from ncedge.errors import NcedgeError
from ncedge.formats.products import Box
from ncedge.formats.storage import Schema, json_digest, write_whole
from ncedge.imaging.decoding import read_image
from ncedge.studio.shelves import beside

_LABELS = {"place": "defect", "harmless": HARMLESS}  # the image's folder names the kind


class Place(Schema):
    kind: Literal["place", "harmless"]
    box: Box | None = None
    shape: dict[str, Any] | None = None  # one of another tool, which is kept as it is


def read_places(image: Path) -> dict[str, Any]:
    document = _document(image)
    return {"revision": json_digest(document), "places": [_place(shape) for shape in document.get("shapes", [])]}


def write_places(image: Path, revision: str, places: list[Place]) -> str:
    """Returns the new revision."""
    if json_digest(document := _document(image)) != revision:
        raise NcedgeError("another tab or program has changed these marks. Reload this page to see them.")
    if not places and not any((document.get("flags") or {}).values()):
        beside(image, ".json").unlink(missing_ok=True)
        return json_digest({})
    height, width = read_image(image).shape[:2]
    shapes = [_rectangle(place.kind, place.box) if place.box else place.shape for place in places]
    document = {"flags": {}, "imageData": None} | document
    document |= {"shapes": shapes, "imagePath": image.name, "imageWidth": width, "imageHeight": height}
    write_whole(beside(image, ".json"), json.dumps(document, indent=1).encode())
    return json_digest(document)


def has_harmless(image: Path) -> bool:
    file = beside(image, ".json")
    labels = [shape.label for each in (read_outlines(file) if file.exists() else ()) for shape in each.shapes]
    return HARMLESS in map(str.lower, [image.parent.name, *labels])


def call_defects(image: Path) -> None:
    """Turn all of its places into those of defects."""
    document = _document(image)
    document["shapes"] = [shape | {"label": _LABELS["place"]} for shape in document["shapes"]]
    write_whole(beside(image, ".json"), json.dumps(document, indent=1).encode())


def _document(image: Path) -> dict[str, Any]:
    if not (file := beside(image, ".json")).exists():
        return {}
    if not read_outlines(file):
        raise NcedgeError(f"{file.name} lies beside this image, but is no file of LabelMe")
    return json.loads(file.read_bytes())


def _place(shape: dict[str, Any]) -> dict[str, Any]:
    kind = "harmless" if shape.get("label", "").lower() == _LABELS["harmless"] else "place"
    xs, ys = ([max(0, round(value)) for value in axis] for axis in zip(*shape["points"], strict=True))
    box = (min(xs), min(ys), max(1, max(xs) - min(xs)), max(1, max(ys) - min(ys)))
    return {"kind": kind, "box": box} if shape == _rectangle(kind, box) else {"kind": kind, "shape": shape}


def _rectangle(kind: str, box: Box) -> dict[str, Any]:
    x, y, width, height = box
    return {"label": _LABELS[kind], "shape_type": "rectangle", "points": [[x, y], [x + width, y + height]]}
