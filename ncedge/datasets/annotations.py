"""Outlines from labelling tools: LabelMe's file for each image, and COCO's for many."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BaseModel, Field

from ncedge.errors import ImageError, NcedgeError
from ncedge.formats.validation import checked
from ncedge.imaging.decoding import decode_values, read_bytes
from ncedge.imaging.headers import MAX_PIXELS, TOO_LARGE

_SHIFT = 4  # bits after the point, in OpenCV's coordinates
_LINE = 10  # pixels wide, as LabelMe draws lines and points

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Side = Annotated[int, Field(ge=1)]


class Shape(BaseModel):
    """As LabelMe stores it. The last kind stands for COCO's run lengths."""

    label: str = ""
    shape_type: (
        Literal[
            "polygon",
            "rectangle",
            "oriented_rectangle",
            "rotation",
            "circle",
            "line",
            "linestrip",
            "point",
            "mask",
            "runs",
        ]
        | None
    ) = None
    points: list[tuple[Coordinate, Coordinate]] = Field(min_length=1)
    mask: str | None = None  # a PNG file in base64, whose corner is the first point
    runs: list[int] = []  # unmarked and marked pixels in turn, down the columns


@dataclass(frozen=True, eq=False)
class Outlines:
    """What one annotation file says about one image."""

    file: Path
    image: PurePosixPath  # as the file names it
    size: tuple[int, int]  # width, height
    shapes: tuple[Shape, ...]
    flags: Mapping[str, bool] = field(default_factory=dict)  # LabelMe's tick boxes for the whole image

    def __str__(self) -> str:
        return f"{self.file} ({self.image.name})"

    def without(self, labels: Collection[str]) -> "Outlines":
        return replace(self, shapes=tuple(shape for shape in self.shapes if shape.label.lower() not in labels))

    def by_label(self) -> dict[str, "Outlines"]:
        labels = dict.fromkeys(shape.label for shape in self.shapes)
        return {label: replace(self, shapes=tuple(s for s in self.shapes if s.label == label)) for label in labels}

    def pixels(self) -> np.ndarray:
        """(H, W) bool, true inside any shape."""
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise NcedgeError(f"{self}: {TOO_LARGE}")
        canvas = np.zeros(self.size[::-1], np.uint8)
        for shape in self.shapes:
            try:
                _draw(canvas, shape)
            except (ImageError, IndexError, ValueError, cv2.error):
                raise NcedgeError(f"{self}: the shape {shape.label!r} is incomplete or damaged") from None
        return canvas > 0


def _draw(canvas: np.ndarray, shape: Shape) -> None:
    points, kind = np.array(shape.points), shape.shape_type
    fine = np.rint((points - 0.5) * 2**_SHIFT).astype(np.int32)  # OpenCV counts from a pixel's centre
    if kind == "runs":
        if sum(shape.runs) != canvas.size or min(shape.runs) < 0:
            raise ValueError
        canvas |= np.repeat(np.arange(len(shape.runs)) % 2 == 1, shape.runs).reshape(canvas.shape, order="F")
    elif kind == "mask":
        patch = np.atleast_3d(decode_values(base64.b64decode(shape.mask or ""))).max(axis=2)
        place = np.c_[np.eye(2), points[0].astype(int)]
        canvas[cv2.warpAffine(patch, place, canvas.shape[::-1], flags=cv2.INTER_NEAREST) > 0] = 1
    elif kind == "rectangle":
        (left, top), (right, bottom) = np.rint([points.min(0), points.max(0)]).astype(int).clip(0)
        canvas[top:bottom, left:right] = 1
    elif kind == "circle":
        cv2.circle(canvas, fine[0].tolist(), round(np.linalg.norm(fine[1] - fine[0])), (1,), -1, shift=_SHIFT)
    elif kind in ("line", "linestrip", "point"):
        cv2.polylines(canvas, [np.r_[fine[:1], fine]], False, (1,), _LINE, shift=_SHIFT)
    else:
        cv2.fillPoly(canvas, [fine], (1,), shift=_SHIFT)


class _LabelMe(BaseModel):
    shapes: list[Shape]
    flags: dict[str, bool] | None = None
    imageWidth: Side | None = None  # early versions store no size
    imageHeight: Side | None = None


class _CocoImage(BaseModel):
    id: int | str
    file_name: str
    width: Side
    height: Side


class _CocoRuns(BaseModel):
    counts: list[int] | str


class _CocoAnnotation(BaseModel):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: list[list[Coordinate]] | _CocoRuns | None = None
    bbox: list[Coordinate] | None = None


class _CocoCategory(BaseModel):
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory] = []


def read_outlines(path: Path) -> list[Outlines]:
    """The outlines of each image that a JSON file describes. Empty if it is neither LabelMe's nor COCO's."""
    try:
        data = read_bytes(path)
        if not re.search(rb'"(shapes|annotations)"', data.replace(b"\0", b"")):  # in UTF-16 too
            return []
        document: Any = json.loads(data)
        keys = document.keys() if isinstance(document, dict) else set()
        if "shapes" in keys:
            labelled = checked(_LabelMe, document, path, raises=NcedgeError)
            if labelled.shapes and not (labelled.imageWidth and labelled.imageHeight):
                raise ValueError("its shapes need imageWidth and imageHeight; save it again with LabelMe")
            # The file's own name is kept up when images are renamed; the name inside it is not.
            size = (labelled.imageWidth or 1, labelled.imageHeight or 1)
            return [Outlines(path, PurePosixPath(path.name), size, tuple(labelled.shapes), labelled.flags or {})]
        if {"images", "annotations"} <= keys:
            return _coco_outlines(path, checked(_Coco, document, path, raises=NcedgeError))
        return []
    except UnicodeError:
        raise NcedgeError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ImageError, RecursionError, ValueError) as error:
        raise NcedgeError(f"{path}: {error}") from None


def _coco_outlines(path: Path, coco: _Coco) -> list[Outlines]:
    names = {str(category.id): category.name for category in coco.categories}
    shapes = defaultdict[str, list[Shape]](list)
    for each in coco.annotations:
        shapes[str(each.image_id)] += _coco_shapes(each, names.get(str(each.category_id), ""))
    if unknown := shapes.keys() - {str(image.id) for image in coco.images}:
        raise ValueError(f"an annotation is for image {min(unknown)}, which is not listed")
    return [
        Outlines(
            path,
            PurePosixPath(image.file_name.replace("\\", "/")),
            (image.width, image.height),
            tuple(shapes[str(image.id)]),
        )
        for image in coco.images
    ]


def _coco_shapes(annotation: _CocoAnnotation, label: str) -> list[Shape]:
    outline = annotation.segmentation
    if isinstance(outline, _CocoRuns):
        if isinstance(outline.counts, str):
            raise ValueError("compressed run lengths are unsupported; export polygons or mask images")
        return [Shape(label=label, shape_type="runs", points=[(0, 0)], runs=outline.counts)]
    if outline and any(outline):
        if any(len(polygon) % 2 for polygon in outline):
            raise ValueError(f"a polygon of image {annotation.image_id} has an odd number of coordinates")
        return [Shape(label=label, points=list(zip(xy[::2], xy[1::2], strict=True))) for xy in outline if xy]
    if not annotation.bbox or len(annotation.bbox) != 4:
        raise ValueError(f"an annotation of image {annotation.image_id} has neither a polygon nor a box")
    x, y, width, height = annotation.bbox
    return [Shape(label=label, shape_type="rectangle", points=[(x, y), (x + width, y + height)])]
