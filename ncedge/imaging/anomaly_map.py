"""The anomaly map, and the way from its pixels back to the source image's."""

import math
from dataclasses import dataclass

import numpy as np

from ncedge.formats.products import Geometry
from ncedge.imaging.preprocessing import to_viewport, to_viewport_image, viewport
from ncedge.locating.poses import bounds, put_back


@dataclass(frozen=True)
class AnomalyMap:
    values: np.ndarray  # (H, W) float32, at the model's input size
    geometry: Geometry
    source_shape: tuple[int, ...]  # height, width
    window: np.ndarray | None = None  # (2, 3) from the map to the viewport, if it is of a piece
    others: tuple["AnomalyMap", ...] = ()  # of the frame's other pieces

    @property
    def viewport(self) -> tuple[int, int, int, int]:
        return viewport(self.source_shape, self.geometry)

    def in_source(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """The map over the whole source image, at that image's (width, height) or at `size`."""
        size = size or (self.source_shape[1], self.source_shape[0])
        zoom = np.tile(np.divide(size, self.source_shape[::-1]), 2)
        x, y, width, height = (zoom * self.viewport).astype(int).tolist()
        inner = self._in_viewport((max(1, width), max(1, height)))
        full = np.zeros(size[::-1], np.float32)
        full[y : y + inner.shape[0], x : x + inner.shape[1]] = inner
        return full

    def _in_viewport(self, size: tuple[int, int]) -> np.ndarray:
        if self.window is None:
            return to_viewport_image(self.values, size, self.geometry)
        inner, zoom = np.zeros(size[::-1], np.float32), np.divide(size, self.viewport[2:])[:, None]
        for piece in (self, *self.others):
            place, values = put_back(piece.values, zoom * piece.window, size)
            inner[place] = np.maximum(inner[place], values)
        return inner

    def box_in_source(self, x: float, y: float, width: float, height: float) -> tuple[int, int, int, int]:
        """A box of the map in source pixels, rounded outwards and kept inside the viewport."""
        left, top, *size = self.viewport
        if self.window is not None:
            x0, y0, across, down = bounds(self.window, (x, y, width, height), tuple(size))
            return left + x0, top + y0, across, down
        xs, ys = to_viewport(np.array([x, x + width]), np.array([y, y + height]), tuple(size), self.geometry)
        x0, y0 = math.floor(xs[0]), math.floor(ys[0])
        return left + x0, top + y0, math.ceil(xs[1]) - x0, math.ceil(ys[1]) - y0

    def area_in_source(self, x: int, y: int, mask: np.ndarray) -> int:
        """The source pixels under a bool mask whose top left corner is at (x, y) in the map."""
        if self.window is not None:
            return max(1, round(float(mask.sum() * abs(np.linalg.det(self.window[:, :2])))))
        rows, columns = mask.shape
        xs, ys = to_viewport(x + np.arange(columns + 1), y + np.arange(rows + 1), self.viewport[2:], self.geometry)
        return max(1, round(float(np.einsum("y,yx,x->", np.diff(ys), mask, np.diff(xs)))))
