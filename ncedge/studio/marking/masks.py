"""The ignored areas as a mask. The file also holds their outlines, so that they can be edited again."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo
from pydantic import Field, TypeAdapter, ValidationError

from ncedge.datasets.masks import read_mask
from ncedge.errors import UsageError
from ncedge.formats.products import Box, Offset
from ncedge.formats.storage import Schema

_OUTLINES, _COVERED = "ncedge.areas", "ncedge.covered"  # keys of PNG text chunks: the areas, and the paint under them


class Rectangle(Schema):
    box: Box


class Polygon(Schema):
    points: Annotated[tuple[tuple[Offset, Offset], ...], Field(min_length=3)]  # on the corners of pixels


Area = Rectangle | Polygon
_AREAS = TypeAdapter(tuple[Area, ...])


@dataclass(frozen=True)
class Mask:
    areas: tuple[Area, ...]
    painted: np.ndarray  # (H, W) bool: what else is ignored, as when another program painted it

    @classmethod
    def read(cls, path: Path, shape: tuple[int, ...]) -> "Mask":
        """A mask file, at the images' (height, width). Outlines that no longer fit its pixels are dropped."""
        pixels = cv2.resize(read_mask(path).astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA) > 0
        areas = outlines_in(path)
        drawn = _fill(areas, shape)
        if (drawn & ~pixels).any():
            return cls((), pixels)
        covered = np.frombuffer(base64.b64decode(_text_in(path, _COVERED)), np.uint8)
        pixels[drawn] = np.unpackbits(covered, count=drawn.sum()) if covered.size else False
        return cls(areas, pixels)

    def redrawn(self, areas: tuple[Area, ...], keep_painted: bool) -> "Mask":
        height, width = self.painted.shape
        if keep_painted and not self.painted.any():
            raise UsageError("an earlier save took the painted mask out; remove it here, or name it under `ignore`")
        for area in areas:
            corner = np.add(area.box[:2], area.box[2:]) if isinstance(area, Rectangle) else np.max(area.points, 0)
            if (corner > (width, height)).any():
                raise UsageError(f"an ignored area reaches outside the images, which are {width}×{height}")
        return Mask(areas, self.painted & keep_painted)

    def pixels(self) -> np.ndarray:
        return self.painted | _fill(self.areas, self.painted.shape)

    def png(self) -> bytes:
        file, text = io.BytesIO(), PngInfo()
        text.add_text(_OUTLINES, _AREAS.dump_json(self.areas).decode())
        covered = np.packbits(self.painted[_fill(self.areas, self.painted.shape)])
        text.add_text(_COVERED, base64.b64encode(np.trim_zeros(covered, "b").tobytes()).decode())
        Image.fromarray(255 * self.pixels().astype(np.uint8)).save(file, "PNG", pnginfo=text)
        return file.getvalue()


def outlines_in(path: Path) -> tuple[Area, ...]:
    """Empty for a mask that `mark` did not draw."""
    try:
        return _AREAS.validate_json(_text_in(path, _OUTLINES))
    except ValidationError:
        return ()


def _text_in(path: Path, key: str) -> str:
    try:
        with Image.open(path) as image:
            return image.info.get(key, "")
    except UnidentifiedImageError:
        return ""


def _fill(areas: Iterable[Area], shape: tuple[int, ...]) -> np.ndarray:
    canvas = np.zeros(shape, np.uint8)
    for area in areas:
        if isinstance(area, Rectangle):
            x, y, width, height = area.box
            canvas[y : y + height, x : x + width] = 1
        else:  # OpenCV counts from a pixel's centre, so go back by a half
            cv2.fillPoly(canvas, [2 * np.array(area.points, np.int32) - 1], (1,), shift=1)
    return canvas > 0
