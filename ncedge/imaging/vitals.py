"""Exposure, focus and white balance of a frame, for noticing that a camera has changed."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from ncedge.formats.products import Baseline

_DEVIATIONS = 2  # of single frames; the median of a window is far steadier
_LEAST_CHANGE = (0.15, 0.3, 0.03)  # of each vital, that always counts as normal


class Vitals(NamedTuple):
    """Logarithms."""

    exposure: float  # the mean brightness
    focus: float  # fine detail, relative to the contrast
    balance: float  # red, relative to blue


def vitals(frame: np.ndarray) -> Vitals:
    """Of an (H, W, 3) RGB frame."""
    grey, (red, _, blue, _) = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.mean(frame)
    brightness, contrast = cv2.meanStdDev(grey)
    detail = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1]
    ratios = (1 + brightness.item(), (detail.item() + 0.1) / (contrast.item() + 0.1), (red + 1) / (blue + 1))
    return Vitals(*map(math.log, ratios))


def baseline(measured: Iterable[Vitals], scores: np.ndarray) -> Baseline:
    """The normal ranges, from the vitals and the scores of good frames."""
    values = np.array(list(measured))
    centre, room = (np.median(values, 0), np.maximum(_DEVIATIONS * values.std(0), _LEAST_CHANGE))
    exposure, focus, balance = np.c_[centre - room, centre + room].tolist()
    return Baseline(exposure=exposure, focus=focus, balance=balance, score=(0, (1 + float(np.median(scores))) / 2))


def rescaled_baseline(normal: Baseline, factor: float) -> Baseline:
    """The same ranges once the limit has been multiplied by `factor`."""
    median = 2 * normal.score[1] - 1
    return normal.model_copy(update={"score": (0, (1 + median / factor) / 2)})
