"""The one way from a frame to model input, for training and station alike."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ncedge.errors import ImageError
from ncedge.formats.products import Geometry
from ncedge.imaging.decoding import check_pixels
from ncedge.locating.finder import Finder, Found, Scene, resampled
from ncedge.locating.poses import shrunk
from ncedge.resizing import resize

Size = tuple[int, ...]  # width, height
Edges = list[list[int]]  # along x, then along y

BLANK_RANGE = 3  # grey levels
_GLANCE = 256  # pixels a side, in which a frame of pieces is checked for being blank
_TO_RGB = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGB}


@dataclass(frozen=True)
class View:
    """One input of the model: a whole frame, or one of its pieces. Places are in the viewport's pixels."""

    frame: np.ndarray  # (H, W, 3) uint8 RGB
    scene: Scene | None = None  # if a part is looked for
    piece: Found | None = None
    window: np.ndarray | None = None  # (2, 3) from the input to the viewport, if the piece was cut out


def views_of(pixels: np.ndarray, geometry: Geometry) -> list[View]:
    """All that the model sees of a grey, BGR or BGRA frame of any size. There is at least one."""
    pixels = seen_of(pixels, geometry)
    whole = (
        shrunk(pixels, max(1, max(pixels.shape) / _GLANCE)) if geometry.aligned else to_input_image(pixels, geometry)
    )
    darkest, brightest, _, _ = cv2.minMaxLoc(cv2.cvtColor(frame := to_rgb(whole), cv2.COLOR_RGB2GRAY))
    if brightest - darkest <= BLANK_RANGE:
        raise ImageError("the frame is blank and shows no part; check the light, lens and trigger")
    if not geometry.locator:
        return [View(frame)]
    scene, size = (finder := Finder(geometry.locator)).scene(pixels), geometry.size
    if not geometry.aligned:
        return [View(frame, scene, scene.pieces[0])]
    return [
        View(to_rgb(finder.cut(pixels, scene, piece, size)), scene, piece, finder.window(piece.pose, scene.size, size))
        for piece in scene.pieces
    ]


def preprocess(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The (H, W, 3) uint8 RGB input for a frame, or for the first of its pieces."""
    return views_of(pixels, geometry if geometry.aligned else geometry.model_copy(update={"locator": None}))[0].frame


def seen_of(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The viewport of a frame, in 8 bits."""
    check_pixels(pixels)
    pixels = crop(pixels, geometry)
    return cv2.convertScaleAbs(pixels, alpha=255 / (2**geometry.bit_depth - 1)) if pixels.dtype == np.uint16 else pixels


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, _TO_RGB[np.atleast_3d(pixels).shape[2]])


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


def to_input_mask(mask: np.ndarray, window: np.ndarray | None, geometry: Geometry) -> np.ndarray:
    """(H, W) float32 from 0 to 1 at the model's size, from a bool mask over the source image and a view's window."""
    seen = crop(mask.astype(np.float32), geometry)
    return to_input_image(seen, geometry) if window is None else resampled(seen, window, geometry.size)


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
