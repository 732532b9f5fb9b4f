"""Top-k connected-region filtering (NC-TFAD, Eq. 27) in operators that TensorRT has.

`runtime.regions.filter_regions` is the reference, and finishes the job where this cannot.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.formats.products import RegionFilter


def filter_regions(maps: Tensor, config: RegionFilter) -> tuple[Tensor, Tensor]:
    """Filter (N, H, W) maps. Also returns (N,) bool: whether `config.steps` were enough.

    Each step hands every cell the largest value among its neighbours in the same region, so that
    in the end it knows its region's peak and its region's highest cell number.
    """
    _, height, width = maps.shape
    peak = maps.amax((1, 2), keepdim=True)
    high, low = maps > config.high * peak, maps > config.low * peak
    number = torch.arange(1.0, height * width + 1, device=maps.device).view(height, width).expand_as(maps)
    inside = torch.stack([high, high, low], dim=1).float()
    spread = torch.stack([number, maps, maps], dim=1) * inside
    for _ in range(config.steps):
        before, spread = spread, F.max_pool2d(spread, 3, 1, 1) * inside
    settled = (spread - before).amax((1, 2, 3)) == 0

    label, seed_peak, support_peak = spread.unbind(1)
    one_per_seed = (seed_peak * (label == number)).flatten(1)
    weakest = one_per_seed.topk(min(config.keep, height * width), dim=1).values[:, -1, None, None]
    kept = (support_peak >= weakest) & (support_peak > config.high * peak)
    return torch.where(kept, maps, config.attenuation * maps), settled
