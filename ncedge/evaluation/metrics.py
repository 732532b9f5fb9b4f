"""Ranking metrics, from counts per score level so that pixels need no sorting and no storage."""

import cv2
import numpy as np

PRO_FALSE_POSITIVE_LIMIT = 0.3  # as in the MVTec AD benchmark


class Ranking:
    """How many good and defective items lie at each score level, in ascending order."""

    def __init__(self, good: np.ndarray, defective: np.ndarray) -> None:
        self.good, self.defective = good[::-1].astype(float), defective[::-1].astype(float)

    @classmethod
    def of(cls, scores: np.ndarray, defective: np.ndarray) -> "Ranking":
        _, level = np.unique(scores, return_inverse=True)
        return cls(np.bincount(level, ~defective), np.bincount(level, defective))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, from (0, 0) to (1, 1)."""
        false, true = np.cumsum(np.r_[0, self.good]), np.cumsum(np.r_[0, self.defective])
        return false / false[-1], true / true[-1]

    def auroc(self, up_to: float = 1.0) -> float | None:
        """Mean true positive rate over false positive rates below `up_to`; None without both classes."""
        if not (self.good.any() and self.defective.any()):
            return None
        false, true = self.roc()
        width = np.diff(np.minimum(false, up_to))
        covered = np.divide(width, np.diff(false), out=np.zeros_like(width), where=width > 0)
        return float(np.sum(width * (true[:-1] + np.diff(true) * covered / 2)) / up_to)

    def average_precision(self) -> float | None:
        if not (self.good.any() and self.defective.any()):
            return None
        found, flagged = np.cumsum(self.defective), np.cumsum(self.good + self.defective)
        return float(np.sum(self.defective * found / np.maximum(flagged, 1)) / found[-1])


class PixelTally:
    """Pixel scores of many images, binned by their float32 bits to 0.02% of their value."""

    _DROPPED_BITS = 11
    _LEVELS = 1 << (31 - _DROPPED_BITS)

    def __init__(self) -> None:
        self._good, self._defective, self._overlap = np.zeros((3, self._LEVELS))

    def add(self, scores: np.ndarray, mask: np.ndarray) -> None:
        """Count one image's (H, W) non-negative scores against its (H, W) bool defect mask."""
        levels = np.abs(scores, dtype=np.float32).view(np.int32) >> self._DROPPED_BITS
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
        share_of_region = 1 / stats[labels[mask], cv2.CC_STAT_AREA]
        self._good += np.bincount(levels[~mask], minlength=self._LEVELS)
        self._defective += np.bincount(levels[mask], minlength=self._LEVELS)
        self._overlap += np.bincount(levels[mask], share_of_region, minlength=self._LEVELS)

    def metrics(self) -> dict[str, float | None]:
        pixels, regions = Ranking(self._good, self._defective), Ranking(self._good, self._overlap)
        return {
            "pixel_auroc": pixels.auroc(),
            "pixel_ap": pixels.average_precision(),
            "aupro": regions.auroc(PRO_FALSE_POSITIVE_LIMIT),
        }
