"""Where a piece lies. Coordinates are continuous: pixel i spans i to i + 1."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

Size = tuple[int, ...]  # width, height

_LEAST_SIDE = 6  # pixels; a sliver of a frame must still be one in which nothing is found


@dataclass(frozen=True)
class Pose:
    x: float
    y: float
    angle: float = 0  # degrees, counter-clockwise
    scale: float = 1
    confidence: float = 0

    def zoomed(self, factor: float) -> "Pose":
        """The same pose in a copy of the image that is so many times as large."""
        return replace(self, x=self.x * factor, y=self.y * factor)

    def matrix(self, size: Size) -> np.ndarray:
        """(2, 3), from a window of this size, with the piece upright at its centre, to the image."""
        cos, sin = (self.scale * part(math.radians(self.angle)) for part in (math.cos, math.sin))
        linear = np.array([[cos, sin], [-sin, cos]])
        return np.column_stack([linear, (self.x, self.y) - linear @ size / 2])


def cut_out(image: np.ndarray, matrix: np.ndarray, size: Size, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    """The window of `size` that a (2, 3) matrix maps into the image."""
    between_centres = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5])
    return cv2.warpAffine(
        image, between_centres, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
    )


def put_back(window: np.ndarray, matrix: np.ndarray, size: Size) -> tuple[tuple[slice, slice], np.ndarray]:
    """The opposite: the rows and columns that a window touches in an image of `size`, and its values there."""
    left, top, width, height = bounds(matrix, (0, 0, *window.shape[1::-1]), size)
    back = cv2.invertAffineTransform(matrix - [[0, 0, left], [0, 0, top]])
    return np.s_[top : top + height, left : left + width], cut_out(window, back, (width, height), cv2.BORDER_CONSTANT)


def bounds(matrix: np.ndarray, box: tuple[float, ...], size: Size) -> tuple[int, int, int, int]:
    """The (x, y, width, height) in an image of `size` around a box of a window. It holds at least one pixel."""
    x, y, width, height = box
    corners = matrix @ [[x, x + width] * 2, [y, y, y + height, y + height], [1] * 4]
    start = np.clip(np.floor(corners.min(1) + 1e-6), 0, np.subtract(size, 1))
    left, top, right, bottom = map(int, (*start, *np.clip(np.ceil(corners.max(1) - 1e-6), start + 1, size)))
    return left, top, right - left, bottom - top


def wrapped(degrees: float) -> float:
    """The same angle, above −180 and up to 180."""
    return 180 - (180 - degrees) % 360


def shrunk(pixels: np.ndarray, step: float) -> np.ndarray:
    """A grey, BGR or BGRA image as (H, W, 3) BGR, `step` times smaller. It reads 16 pixels for each at most."""
    step = min(step, min(pixels.shape[:2]) / _LEAST_SIDE)
    if step > 2:
        pixels, step = cv2.resize(pixels, None, fx=2 / step, fy=2 / step, interpolation=cv2.INTER_LINEAR), 2
    small = np.atleast_3d(cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_LINEAR))
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.shape[2] == 1 else np.ascontiguousarray(small[..., :3])
