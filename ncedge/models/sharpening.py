"""Keeping a region of the map to about the size of its defect."""

import torch
from torch import Tensor
from torch.nn import functional as F

_HALO = 3  # patches
_KNEE = 0.8  # scores below this stay as they are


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
