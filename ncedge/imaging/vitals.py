"""Exposure and focus of a frame, for noticing that a camera has changed."""

from collections.abc import Iterable

import cv2
import numpy as np

from ncedge.formats.products import Baseline

_DEVIATIONS = 2  # of single frames; the median of a window is far steadier
_LEAST_EXPOSURE, _LEAST_FOCUS = 0.15, 0.3  # changes that always count as normal, as logarithms


def vitals(frame: np.ndarray) -> tuple[float, float]:
    """Logarithms of an (H, W, 3) RGB frame's mean brightness, and of its fine detail relative to its contrast."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    brightness, contrast = cv2.meanStdDev(grey)
    detail = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1]
    return float(np.log1p(brightness.item())), float(np.log((detail.item() + 0.1) / (contrast.item() + 0.1)))


def baseline(measured: Iterable[tuple[float, float]], scores: np.ndarray) -> Baseline:
    """The normal ranges, from the vitals and the scores of good frames."""
    values = np.array(list(measured))
    centre, room = (np.median(values, 0), np.maximum(_DEVIATIONS * values.std(0), (_LEAST_EXPOSURE, _LEAST_FOCUS)))
    exposure, focus = np.c_[centre - room, centre + room].tolist()
    return Baseline(exposure=exposure, focus=focus, score=(0, (1 + float(np.median(scores))) / 2))


def rescaled_baseline(normal: Baseline, factor: float) -> Baseline:
    """The same ranges once the limit has been multiplied by `factor`."""
    median = 2 * normal.score[1] - 1
    return normal.model_copy(update={"score": (0, (1 + median / factor) / 2)})
