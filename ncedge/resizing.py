"""Shrinking an image quickly, without losing its small defects."""

import cv2
import numpy as np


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
