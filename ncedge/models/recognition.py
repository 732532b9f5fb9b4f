"""Which product a frame shows."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ncedge.models.encoders import unit


def describe_frames(maps: Iterable[Tensor]) -> Tensor:
    """(N, D) unit descriptors: the mean of each (N, C, rows, columns) map, centred over its channels."""
    means = [cells.mean((2, 3)) for cells in maps]
    return unit(torch.cat([unit(mean - mean.mean(1, keepdim=True)) for mean in means], dim=1))


def recognise(descriptors: Tensor, exemplars: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest product of each frame, and its distance in units of that product's radius.

    Args:
        descriptors: (N, D).
        exemplars: (products, exemplars, D) descriptors of good images.
        radius: (products,) cosine distance at which a frame is no longer that product.
    """
    # Differences, since a cosine this near 1 does not survive a low-precision product.
    distance = (exemplars[:, :, None] - descriptors).square().sum(3).amin(1) / 2  # (products, N)
    product = distance.argmin(0)
    return product, distance.amin(0) / radius.index_select(0, product)
