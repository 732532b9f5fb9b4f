"""Calibration and soft-OR fusion (calibrated fusion, Eq. 3 and 4)."""

import torch
from torch import Tensor
from torch.nn import functional as F

_HALO = 3  # patches
_KNEE = 0.8  # scores below this stay as they are


def calibrated(raw: Tensor, reference: Tensor, exponent: Tensor) -> Tensor:
    return (raw / reference).pow(exponent)


def p_norm(scores: Tensor, p: float) -> Tensor:
    """The p-norm over axis 1. Dividing by the maximum first keeps the power from overflowing."""
    largest = scores.amax(1, keepdim=True).clamp(min=1e-12)
    return largest[:, 0] * (scores / largest).pow(p).sum(1).pow(1 / p)


def sharpen(maps: Tensor, cells_per_patch: int) -> Tensor:
    """Bring the halo around each peak of (N, H, W) maps under the limit of 1. Peaks keep their height.

    An encoder sees a defect from a few patches away, so a strong one would lift a wide area over the limit.
    """
    reach = _HALO * cells_per_patch
    peak = F.max_pool2d(
        F.max_pool2d(maps[:, None], (1, 2 * reach + 1), 1, (0, reach)), (2 * reach + 1, 1), 1, (reach, 0)
    )[:, 0]
    excess = (maps - _KNEE).relu()
    squashed = maps - excess + (1 - _KNEE) * excess / (excess + 1 - _KNEE)  # in the same order, but below 1
    return torch.maximum(squashed, maps * (maps / peak.clamp(min=1e-6)).square())
