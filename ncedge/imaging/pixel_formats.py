"""Noticing that a frame has another bit depth or colour mode than the training images had."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from ncedge.formats.products import Geometry, PixelFormat
from ncedge.imaging.decoding import check_pixels
from ncedge.imaging.preprocessing import crop

_LOOKS = 64  # pixels a side that are looked at, at the least
_FULL_RANGE = 15  # bits that show that a frame is scaled to 16, and not to 14 or fewer
_DIMMER = 3  # bits that a dark frame may leave unused
_OVERFLOW, _GLINTS = 1.5, 0.005  # of white, and the share of pixels that may lie beyond it
VIVID = 12  # grey levels between channels, beyond a codec's noise
COLOURED = 0.05  # of the pixels


def pixel_format(brightest: Sequence[int], bit_depth: int | None, pictures: Iterable[np.ndarray]) -> PixelFormat:
    """From the greatest value of each 16-bit training image, the bits they may use, and small copies of all images."""
    modes = set(map(colour_mode, pictures))
    fewest = bit_depth - _DIMMER if bit_depth else _FULL_RANGE
    # Whatever is nearly as bright as the dimmest training image has the training images' depth.
    fewest = min([fewest, *(max(0, value.bit_length() - 1) for value in brightest)])
    return PixelFormat(deep=bool(bit_depth), fewest_bits=fewest, colour=modes.pop() if len(modes) == 1 else None)


def colour_mode(pixels: np.ndarray) -> Literal["grey", "colour"] | None:
    """None for a picture with only traces of colour."""
    share = (_spread(_sample(pixels)) > 0).mean()
    return "grey" if share == 0 else "colour" if share >= COLOURED else None


def admitting(geometry: Geometry, frame: np.ndarray) -> Geometry:
    """The geometry of a model that has also learned this frame."""
    known = geometry.pixel_format
    if not known or known.colour in (None, colour_mode(frame)):
        return geometry
    return geometry.model_copy(update={"pixel_format": known.model_copy(update={"colour": None})})


def mismatch(pixels: np.ndarray, geometry: Geometry) -> str | None:
    """Why a model cannot judge a frame of this depth or colour mode, if it cannot."""
    if not (known := geometry.pixel_format):
        return None
    check_pixels(pixels)
    sample, white = _sample(crop(pixels, geometry)), 255
    if pixels.dtype == np.uint16:
        white = 2**geometry.bit_depth - 1
        if problem := _depth_mismatch(pixels, sample, geometry.bit_depth, known):
            return problem
    spread = _spread(sample)
    if known.colour == "colour" and not spread.any() and np.ptp(sample) > 0:
        return "the frame is grey, but the model learned colour images; set the camera to colour, or train again"
    if known.colour == "grey" and (spread > VIVID * white / 255).mean() >= COLOURED:
        return "the frame is in colour, but the model learned grey images; set the camera to grey, or train again"
    return None


def _depth_mismatch(pixels: np.ndarray, sample: np.ndarray, bit_depth: int, known: PixelFormat) -> str | None:
    learned = f"the model learned a bit depth of {bit_depth if known.deep else 8}"
    remedy = "check the camera's pixel format, or train again with `bit_depth`"
    if (sample > _OVERFLOW * 2**bit_depth).mean() > _GLINTS:
        return f"the frame's values take {int(pixels.max()).bit_length()} bits, but {learned}; {remedy}"
    if int(sample.max()).bit_length() < known.fewest_bits > (bits := int(pixels.max()).bit_length()) > 0:
        return f"the frame uses {bits} of its 16 bits, but {learned}; unless the light has failed, {remedy}"
    return None


def _sample(pixels: np.ndarray) -> np.ndarray:
    """(h, w, 1 or 3) pixels from all over a frame."""
    down, across = (max(1, side // _LOOKS) for side in pixels.shape[:2])
    return np.atleast_3d(pixels[::down, ::across])[..., :3]


def _spread(sample: np.ndarray) -> np.ndarray:
    """How far each pixel's channels lie apart."""
    return np.ptp(np.ascontiguousarray(sample.transpose(2, 0, 1)), axis=0)
