"""Telling a near-copy of an image, such as the next frame of a video, from an image of another part."""

import cv2
import numpy as np

SIZE = 32 * 32
_SPOT = 5  # pixels a side; wide enough to calm a sensor's noise, and narrow enough to keep a part's own grain
_SAME = 1.2  # grey levels, as a root mean square


def fingerprint(frame: np.ndarray, window: np.ndarray | None = None) -> np.ndarray:
    """(SIZE,) uint8 grey levels of small spots all over an (H, W, 3) RGB frame.

    Precise parts look alike once they are aligned. So the spots move with the `window` that a piece was cut from.
    """
    grey = cv2.blur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (_SPOT, _SPOT))
    if window is not None:
        shift = np.column_stack([np.eye(2), window @ (*np.divide(grey.shape[::-1], 2), 1)])
        grey = cv2.warpAffine(grey, shift, grey.shape[::-1], borderMode=cv2.BORDER_WRAP)
    return cv2.resize(grey, (32, 32), interpolation=cv2.INTER_NEAREST_EXACT).ravel()


def is_copy(mark: np.ndarray, others: np.ndarray) -> bool:
    """Whether a fingerprint matches one of (N, SIZE) others, but for noise and a flicker of the light."""
    return bool((np.subtract(others, mark, dtype=np.float32).std(1) <= _SAME).any())
