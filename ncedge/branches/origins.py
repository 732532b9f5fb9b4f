"""Where a memory row came from, so that an image is never scored against itself or its twins.

Held-out images are too few for a limit, and neighbouring files are often near-duplicates. So every
training image is scored, but only against what came from unrelated images: those that are neither
next to it in the stream nor among the most similar to it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_SIGNATURE = 32  # numbers kept of a descriptor
_NEIGHBOURS = 0.05  # of a product's images, on each side in the stream
_MAX_NEIGHBOURS = 3
_TWINS = 0.02  # of a product's images


def origins_of(serials: Tensor, descriptors: Tensor) -> Tensor:
    """(N, 33): each image's place in its product's stream, and a short signature of its look."""
    folded = F.pad(descriptors, (0, -descriptors.shape[1] % _SIGNATURE)).unflatten(1, (-1, _SIGNATURE)).sum(1)
    return torch.cat([serials[:, None].float(), folded], dim=1)


@dataclass(frozen=True)
class LeaveOut:
    """Which images to leave out when one is scored."""

    population: Tensor  # (images, 33) origins: a fair sample of the product

    def related(self, images: Tensor, others: Tensor) -> Tensor:
        """(images, others) bool, from two sets of origins. No image is related to all the others."""
        count = len(self.population)
        apart = (images[:, :1] - others[:, 0]).abs()
        neighbours = apart <= min(_MAX_NEIGHBOURS, int(_NEIGHBOURS * count + 0.5))
        radius = _distance(images, self.population).kthvalue(1 + int(_TWINS * count), dim=1).values
        related = neighbours | (_distance(images, others) <= radius[:, None] + 1e-5)
        return torch.where(related.all(1, keepdim=True), apart == 0, related)


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return torch.cdist(first[:, 1:], second[:, 1:], compute_mode="donot_use_mm_for_euclid_dist")
