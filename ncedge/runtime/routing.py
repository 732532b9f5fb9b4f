"""Guessing which family knows a frame, so that the others need not run."""

from collections.abc import Sequence

import cv2
import numpy as np

from ncedge.formats.bundle import BundleFamily
from ncedge.formats.model import ModelFamily
from ncedge.formats.products import Product
from ncedge.imaging.decoding import check_pixels

_SIDE = 3  # cells of a thumbnail
_SAMPLED = 96  # pixels a side that it is made from
_UNKNOWN_LOOK = 30  # grey levels, for a product that has no thumbnail
_ASPECT_COST = 300  # grey levels for each unit of log(width / height)


def thumbnail(pixels: np.ndarray, bit_depth: int) -> np.ndarray:
    """(27,) float32 mean colours of a source image's nine parts, from 0 to 255."""
    sampled = np.atleast_3d(cv2.resize(pixels, (_SAMPLED, _SAMPLED), interpolation=cv2.INTER_NEAREST))[..., :3]
    cells = np.atleast_3d(cv2.resize(sampled.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))
    scale = 255 / (2**bit_depth - 1) if pixels.dtype == np.uint16 else 1
    return np.broadcast_to(scale * cells, (_SIDE, _SIDE, 3)).flatten()


def rank_families(pixels: np.ndarray, families: Sequence[ModelFamily | BundleFamily]) -> tuple[int, ...]:
    """The indices of the families, with the one whose products look most like this source image first."""
    if len(families) == 1:
        return (0,)
    check_pixels(pixels)
    looks = {bits: thumbnail(pixels, bits) for bits in {family.geometry.bit_depth for family in families}}
    aspect = pixels.shape[1] / pixels.shape[0]

    def distance(product: Product, look: np.ndarray) -> float:
        colour = np.abs(look - product.thumbnail).mean() if product.thumbnail else _UNKNOWN_LOOK
        return colour + _ASPECT_COST * np.abs(np.log(aspect / np.array(product.aspect))).min() * (
            not product.aspect[0] <= aspect <= product.aspect[1]
        )

    nearest = [min(distance(each, looks[family.geometry.bit_depth]) for each in family.products) for family in families]
    return tuple(np.argsort(nearest, kind="stable").tolist())
