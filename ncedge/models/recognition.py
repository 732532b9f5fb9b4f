"""Which product a frame shows."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ncedge.models.encoders import Features, unit


def describe_frames(views: Iterable[Features]) -> Tensor:
    """(N, D) unit descriptors: each encoder's deepest mean feature, centred over its channels."""
    means = [view.maps[max(view.maps)].mean((2, 3)) for view in views]
    return unit(torch.cat([unit(mean - mean.mean(1, keepdim=True)) for mean in means], dim=1))


def recognise(descriptors: Tensor, exemplars: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest product of each frame, and its distance in units of that product's radius.

    Args:
        descriptors: (N, D).
        exemplars: (products, exemplars, D) descriptors of good images.
        radius: (products,) cosine distance at which a frame is no longer that product.
    """
    similarity = (exemplars @ descriptors.T).amax(1)  # (products, N)
    product = similarity.argmax(0)
    return product, (1 - similarity.amax(0)) / radius.index_select(0, product)
