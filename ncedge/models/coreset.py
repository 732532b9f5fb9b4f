"""Greedy k-centre selection."""

import numpy as np
import torch
from torch import Tensor

from ncedge.models.tensors import dots

_CANDIDATES = 256
_CHUNK = 4096  # points whose distances stay in the processor's cache


def greedy_coreset(points: Tensor, size: int, first: int = 0) -> Tensor:
    """Indices of `size` of the (N, D) points, each the farthest from those chosen before it.

    The plain algorithm reads every point once per choice. This one makes the same choices from a
    shortlist of the farthest points, for as long as no other point can be farther, and then
    updates all distances with one matrix product.
    """
    if len(points) <= size:
        return torch.arange(len(points), device=points.device)
    points = points - points.mean(0)  # keeps the squared distances accurate
    norms = points.square().sum(1)
    squared = torch.full_like(norms, torch.inf)
    latest = torch.tensor([first], device=points.device)
    chosen = [latest]
    while (wanted := size - sum(map(len, chosen))) > 0:
        offsets, newest = norms[latest], -2 * points[latest]
        to_latest = torch.cat([dots(each, newest).add_(offsets).amin(1) for each in points.split(_CHUNK)])
        squared = torch.minimum(squared, (to_latest + norms).clamp(min=0))
        squared[latest] = -1
        farthest, shortlist = squared.topk(min(_CANDIDATES, int((squared >= 0).sum())))
        between = torch.cdist(points[shortlist], points[shortlist]).square()
        latest = shortlist[_choose(farthest.cpu().numpy(), between.cpu().numpy(), wanted)]
        chosen.append(latest)
    return torch.cat(chosen)


def _choose(squared: np.ndarray, between: np.ndarray, wanted: int) -> list[int]:
    """Greedy choices among a descending shortlist, until a point outside it could be next."""
    outside = squared[-1]
    picks: list[int] = []
    while len(picks) < wanted and squared[best := int(squared.argmax())] >= outside:
        picks.append(best)
        squared = np.minimum(squared, between[best])
        squared[best] = -1
    return picks
