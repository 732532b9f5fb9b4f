"""Telling a part from its background."""

import cv2
import numpy as np

_OBJECT_SHARE = (0.02, 0.9)  # of the frame
_CLEAR_BORDER = 0.9  # the share of the border that must be background around an object


def foreground(frame: np.ndarray) -> np.ndarray | None:
    """(H, W) bool mask of the object, or None if the frame shows a texture.

    A threshold finds an object if it leaves the frame's border almost all on one side. That side
    is the background, whether it is the dark or the bright one.
    """
    grey = cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    side = max(3, min(grey.shape) // 32) | 1
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    for method in (cv2.THRESH_OTSU, cv2.THRESH_TRIANGLE):
        mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY | method)[1]
        on_border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean()
        if max(on_border, 1 - on_border) < _CLEAR_BORDER:
            continue
        mask = 1 - mask if on_border > 0.5 else mask
        mask = cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel), cv2.MORPH_OPEN, kernel)
        cv2.drawContours(mask, cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, (1,), -1)
        if _OBJECT_SHARE[0] < mask.mean() < _OBJECT_SHARE[1]:
            return mask.astype(bool)
    return None
