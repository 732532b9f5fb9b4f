"""The marked example of a piece, or of a thing to count."""

from pathlib import Path

import numpy as np

from ncedge.errors import ImageError, NcedgeError, UsageError
from ncedge.formats.products import Box, Geometry
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import to_input, viewport


def read_marked(name: str, image: str, box: Box, geometry: Geometry) -> tuple[np.ndarray, Box]:
    """The image, and the box in its viewport's pixels."""
    try:
        pixels = read_image(Path(image))
        left, top, width, height = viewport(pixels.shape, geometry)
    except ImageError as error:
        raise NcedgeError(f"the example of {name}, {image}: {error}") from None
    x, y, w, h = box
    if x < left or y < top or x + w > left + width or y + h > top + height:
        where = "the region of interest" if geometry.roi else f"{image}, which is {width}×{height}"
        raise UsageError(f"the box of {name}, {x},{y},{w},{h}, lies outside {where}")
    return pixels, (x - left, y - top, w, h)


def read_example(name: str, image: str, box: Box, geometry: Geometry) -> tuple[np.ndarray, tuple[float, ...]]:
    """The image, and the box as x, y, width, height in shares of the model's input."""
    pixels, (x, y, w, h) = read_marked(name, image, box, geometry)
    xs, ys = to_input(np.array([x, x + w]), np.array([y, y + h]), viewport(pixels.shape, geometry)[2:], geometry)
    shares = np.array([xs[0], ys[0], xs[1] - xs[0], ys[1] - ys[0]]) / np.tile(geometry.size, 2)
    if min(shares[2:] * geometry.size) < geometry.patch:
        raise UsageError(f"{name} is smaller than one patch of the model; raise `patches` or set --roi")
    return pixels, tuple(shares.tolist())
