"""Calibration and soft-OR fusion (calibrated fusion, Eq. 3 and 4), for NumPy arrays and PyTorch tensors alike."""

from types import ModuleType
from typing import Any

import numpy as np


def calibrated(raw: Any, reference: Any, exponent: Any) -> Any:
    """Raw branch scores on one scale, on which 1 is the top of the normal range."""
    return (raw / reference) ** exponent


def p_norm(scores: Any, p: float, library: ModuleType = np) -> Any:
    """The p-norm over axis 1. Dividing by the maximum first keeps the power from overflowing."""
    largest = library.amax(scores, 1).clip(min=1e-12)
    return largest * ((scores / largest[:, None]) ** p).sum(1) ** (1 / p)
