"""The one rule that tells a defect among good images from a good part of a rare kind.

An image that is odd all over its part is a variant: another colour, angle, supplier or camera. One that is odd in a
spot has a defect. What lies beside the part is clutter, and says nothing.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ncedge.formats.products import Presence
from ncedge.locating.presence import part_mask

FENCE = 1.2  # of the limit; a good part that the limit just misses is no defect
_ALL_OVER = 1.8  # times its usual level
_ON_THE_PART = 0.8  # of the limit; a branch with no map can add the rest
_CLEAR = 1.4  # of the limit
_GROUP, _GROUP_SHARE = 5, 0.15  # images, and their share of all


@dataclass(frozen=True)
class Oddness:
    """Of one image, with the limit at 1."""

    score: float
    peak: float  # of the map on the part
    level: float  # its median there

    @classmethod
    def of(cls, score: float, anomaly: np.ndarray, frame: np.ndarray, presence: Presence | None) -> "Oddness":
        values = cv2.resize(anomaly, frame.shape[1::-1])
        if presence and (part := part_mask(frame, presence)).any():
            values = values[part]
        return cls(score, float(values.max()), float(np.median(values)))

    def is_local(self, usual_level: float | None) -> bool:
        """Whether most of the part is as usual."""
        return self.level < _ALL_OVER * (usual_level or math.inf)

    def is_spot(self, usual_level: float | None, limit: float = 1) -> bool:
        """Whether it is rejected at this limit for something local on the part."""
        return self.score > limit and self.peak > _ON_THE_PART * limit and self.is_local(usual_level)


def is_group(scores: Iterable[float], images: int) -> bool:
    """Whether the images with a spot, which have these scores, are too many and too clear for a slip in sorting."""
    return sum(score > _CLEAR for score in scores) >= max(_GROUP, _GROUP_SHARE * images)
