"""Turned and moved copies of good images, for parts that may lie in any pose."""

import cv2
import numpy as np

from ncedge.formats.products import Geometry
from ncedge.imaging.preprocessing import viewport

_FRAMES = 320  # of a product, to cover every angle
_COPIES = (2, 11)  # of one image, at least and at most
_SHIFT = 0.12  # of the frame, at most


def copies_needed(images: int) -> int:
    return int(np.clip(round(_FRAMES / images) - 1, *_COPIES))


def turned_copies(pixels: np.ndarray, geometry: Geometry, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Copies of a source image, in random order, at angles that share the circle evenly with the original."""
    x, y, width, height = viewport(pixels.shape, geometry)
    copies = []
    for turn in rng.permutation(count) + 1:
        angle = 360 * (turn + rng.uniform(-0.5, 0.5)) / (count + 1)
        pose: np.ndarray = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), angle, 1)
        pose[:, 2] += rng.uniform(-_SHIFT, _SHIFT, 2) * (width, height)
        border = cv2.BORDER_REPLICATE  # in the corners; a mirror would teach pieces of the part as good
        copies.append(cv2.warpAffine(pixels, pose, pixels.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=border))
    return copies
