"""The ignored areas as a mask. The file also holds their outlines, so that they can be edited again."""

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
from ncedge.formats.products import Box, Offset
from ncedge.formats.storage import Schema

_OUTLINES = "ncedge.areas"  # the key of a PNG text chunk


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
        return cls((), pixels) if (drawn & ~pixels).any() else cls(areas, pixels & ~drawn)

    def pixels(self) -> np.ndarray:
        return self.painted | _fill(self.areas, self.painted.shape)

    def png(self) -> bytes:
        file, text = io.BytesIO(), PngInfo()
        text.add_text(_OUTLINES, _AREAS.dump_json(self.areas).decode())
        Image.fromarray(255 * self.pixels().astype(np.uint8)).save(file, "PNG", pnginfo=text)
        return file.getvalue()


def outlines_in(path: Path) -> tuple[Area, ...]:
    """Empty for a mask that `mark` did not draw."""
    try:
        with Image.open(path) as image:
            return _AREAS.validate_json(image.info.get(_OUTLINES, "[]"))
    except (UnidentifiedImageError, ValidationError):
        return ()


def _fill(areas: Iterable[Area], shape: tuple[int, ...]) -> np.ndarray:
    canvas = np.zeros(shape, np.uint8)
    for area in areas:
        if isinstance(area, Rectangle):
            x, y, width, height = area.box
            canvas[y : y + height, x : x + width] = 1
        else:  # OpenCV counts from a pixel's centre, so go back by a half
            cv2.fillPoly(canvas, [2 * np.array(area.points, np.int32) - 1], (1,), shift=1)
    return canvas > 0
