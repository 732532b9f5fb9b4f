"""Images for the browser, as training reads them. A browser would turn some files otherwise, and cannot open others."""

from pathlib import Path

import cv2
import numpy as np

from ncedge.imaging.decoding import check_pixels, encode_image, read_image
from ncedge.studio.web import Answer


def in_8_bits(pixels: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """With no depth given, 16-bit pixels are taken to have the least that holds them."""
    if pixels.dtype != np.uint16:
        return pixels
    depth = bit_depth or next(bits for bits in (8, 10, 12, 14, 16) if pixels.max() < 2**bits)
    return cv2.convertScaleAbs(pixels, alpha=255 / (2**depth - 1))


def whole_picture(path: Path, bit_depth: int | None = None) -> Answer:
    check_pixels(pixels := read_image(path))
    return Answer(encode_image(in_8_bits(pixels, bit_depth), ".png"), "image/png")


def small_jpeg(pixels: np.ndarray, longest: int) -> bytes:
    scale = min(1, longest / max(pixels.shape[:2]))
    size = [max(1, round(scale * side)) for side in pixels.shape[1::-1]]
    return encode_image(in_8_bits(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)), ".jpg")
