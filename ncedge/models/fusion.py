"""Calibration and soft-OR fusion (calibrated fusion, Eq. 3 and 4)."""

from torch import Tensor


def calibrated(raw: Tensor, reference: Tensor, exponent: Tensor) -> Tensor:
    return (raw / reference).pow(exponent)


def p_norm(scores: Tensor, p: float) -> Tensor:
    """The p-norm over axis 1. Dividing by the maximum first keeps the power from overflowing."""
    largest = scores.amax(1, keepdim=True).clamp(min=1e-12)
    return largest[:, 0] * (scores / largest).pow(p).sum(1).pow(1 / p)
