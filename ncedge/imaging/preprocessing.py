"""The one way from a frame to model input, for training and station alike."""

from itertools import pairwise

import cv2
import numpy as np

from ncedge.errors import ImageError
from ncedge.formats.products import Geometry
from ncedge.imaging.decoding import check_pixels

Size = tuple[int, ...]  # width, height
Edges = list[list[int]]  # along x, then along y

BLANK_RANGE = 3  # grey levels
_TO_RGB = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGB}


def preprocess(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """(H, W, 3) uint8 RGB at the model's size, from a grey, BGR or BGRA frame of any size."""
    check_pixels(pixels)
    pixels = crop(pixels, geometry)
    if pixels.dtype == np.uint16:
        pixels = cv2.convertScaleAbs(pixels, alpha=255 / (2**geometry.bit_depth - 1))
    small = np.atleast_3d(to_input_image(pixels, geometry))
    frame = cv2.cvtColor(small, _TO_RGB[small.shape[2]])
    darkest, brightest, _, _ = cv2.minMaxLoc(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
    if brightest - darkest <= BLANK_RANGE:
        raise ImageError("the frame is blank and shows no part; check the light, lens and trigger")
    return frame


def viewport(shape: tuple[int, ...], geometry: Geometry) -> tuple[int, int, int, int]:
    """The (x, y, width, height) that the model sees of a frame with this array shape."""
    height, width = shape[:2]
    x, y, w, h = geometry.roi or (0, 0, width, height)
    if x + w > width or y + h > height:
        raise ImageError(f"the region of interest {x},{y},{w},{h} lies outside this {width}×{height} frame")
    return x, y, w, h


def crop(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    x, y, width, height = viewport(pixels.shape, geometry)
    return pixels[y : y + height, x : x + width]


def to_input_image(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Resample the viewport to the model's size."""
    return _warp(pixels, *_edges(pixels.shape[1::-1], geometry))


def to_input_mask(mask: np.ndarray, pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """(H, W) float32 from 0 to 1 at the model's size, from a bool mask over the source image `pixels`."""
    return to_input_image(crop(mask.astype(np.float32), geometry), geometry)


def to_viewport_image(values: np.ndarray, size: Size, geometry: Geometry) -> np.ndarray:
    """Resample a map of the model's input back to a viewport of (width, height)."""
    return _warp(values, *reversed(_edges(size, geometry)))


def to_input(xs: np.ndarray, ys: np.ndarray, size: Size, geometry: Geometry) -> list[np.ndarray]:
    """Coordinates in a viewport of (width, height), as coordinates in the model's input."""
    return [np.interp(*axis) for axis in zip((xs, ys), *_edges(size, geometry), strict=True)]


def to_viewport(xs: np.ndarray, ys: np.ndarray, size: Size, geometry: Geometry) -> list[np.ndarray]:
    return [np.interp(*axis) for axis in zip((xs, ys), *reversed(_edges(size, geometry)), strict=True)]


def _edges(size: Size, geometry: Geometry) -> tuple[Edges, Edges]:
    """Where the viewport is cut into blocks, and where those cuts lie in the input."""
    source, target = [[0, length] for length in size], [[0, length] for length in geometry.size]
    if focus := geometry.focus:
        for axis, length in enumerate(size):
            source[axis][1:1] = [int(share * length) for share in focus.source[2 * axis : 2 * axis + 2]]
            target[axis][1:1] = focus.input[2 * axis : 2 * axis + 2]
    return source, target


def _warp(pixels: np.ndarray, source: Edges, target: Edges) -> np.ndarray:
    columns, rows = (
        [
            (slice(min(start, cuts[-1] - 1), max(stop, start + 1)), int(length))
            for (start, stop), length in zip(pairwise(cuts), np.diff(goals), strict=True)
            if length
        ]
        for cuts, goals in zip(source, target, strict=True)
    )
    return cv2.vconcat([cv2.hconcat([resize(pixels[y, x], (w, h)) for x, w in columns]) for y, h in rows])


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Halve each side while it is over twice its target, then interpolate to (width, height).

    No step skips a pixel, so small defects survive, at a fraction of the cost of area averaging.
    """
    while True:
        current = pixels.shape[1::-1]
        step = [(now + 1) // 2 if now > 2 * goal else now for now, goal in zip(current, size, strict=True)]
        if tuple(step) == current:
            return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        if pixels.dtype == np.uint8 and (step[0], 2 * step[1]) == current:
            # The very bytes of `cv2.resize`, which has no fast path for halving the height alone.
            pixels = cv2.addWeighted(pixels[::2], 0.5, pixels[1::2], 0.5, 0.25)
        else:
            pixels = cv2.resize(pixels, step, interpolation=cv2.INTER_LINEAR)
