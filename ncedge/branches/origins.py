"""Where a memory row came from, so that an image is never scored against itself or its twins.

Held-out images are too few for a limit, and neighbouring files are often near-duplicates. So every
training image is scored, but only against what came from unrelated images: those that are neither
next to it in the stream, nor among the most similar to it, nor copies of it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_SIGNATURE = 32  # numbers kept of a descriptor
_FINGERPRINT = 8  # cells a side
_NEIGHBOURS = 0.05  # of a product's images, on each side in the stream
_MAX_NEIGHBOURS = 3
_TWINS = 0.02  # of a product's images
# A copy's fingerprint is this near: in grey levels, and as a share of the usual distance between images.
_COPY_LEVELS, _COPY_SHARE = 1.5, 0.3
_MAX_COPIES = 7  # or a steady scene with a few looks would have all images of one look left out together


def fingerprint(frame: np.ndarray) -> np.ndarray:
    """(64,) coarse grey levels of an RGB frame, which resizing or saving it again hardly changes."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.resize(grey - grey.mean(), (_FINGERPRINT, _FINGERPRINT), interpolation=cv2.INTER_AREA).ravel()


def origins_of(serials: Tensor, descriptors: Tensor, fingerprints: Tensor) -> Tensor:
    """(N, 97): each image's place in its product's stream, a short signature of its look, and its fingerprint."""
    folded = F.pad(descriptors, (0, -descriptors.shape[1] % _SIGNATURE)).unflatten(1, (-1, _SIGNATURE)).sum(1)
    return torch.cat([serials[:, None].float(), folded, fingerprints], dim=1)


def unrelated_origin(device: torch.device) -> Tensor:
    """(1, 97) for a frame that was not learned. NaN is near to nothing, so nothing is left out for it."""
    return torch.full((1, 1 + _SIGNATURE + _FINGERPRINT**2), torch.nan, device=device)


def from_others(origins: Tensor, serials: Tensor) -> Tensor:
    """(N,) bool: the origins that are none of these images'."""
    return ~torch.isin(origins[:, 0], serials.to(origins))


def widened_origins(origins: Tensor) -> Tensor:
    """Origins that were stored without fingerprints get one that matches no other image's."""
    lacking = 1 + _SIGNATURE + _FINGERPRINT**2 - origins.shape[1]
    return torch.cat([origins, (1000 + 10 * origins[:, :1]).expand(-1, lacking)], dim=1)


@dataclass(frozen=True)
class LeaveOut:
    """Which images to leave out when one is scored."""

    population: Tensor  # (images, 97) origins: a fair sample of the product

    def related(self, images: Tensor, others: Tensor) -> Tensor:
        """(images, others) bool, from two sets of origins. No image is related to all the others."""
        count = len(self.population)
        apart = (images[:, :1] - others[:, 0]).abs()
        neighbours = apart <= min(_MAX_NEIGHBOURS, int(_NEIGHBOURS * count + 0.5))
        look = slice(1, 1 + _SIGNATURE)
        radius = _distance(images, self.population, look).kthvalue(1 + int(_TWINS * count), dim=1).values
        related = neighbours | (_distance(images, others, look) <= radius[:, None] + 1e-5)
        related |= self._copies(images, others)
        return torch.where(related.all(1, keepdim=True), apart == 0, related)

    def originals(self) -> Tensor:
        """(images,) bool: the population without the copies of earlier images."""
        return ~self._copies(self.population, self.population).tril(-1).any(1)

    def _copies(self, images: Tensor, others: Tensor) -> Tensor:
        columns = slice(1 + _SIGNATURE, None)
        ranked = _distance(images, self.population, columns).sort(1).values
        reach = (_COPY_SHARE * ranked.quantile(0.75, dim=1)).clamp(max=_COPY_LEVELS * _FINGERPRINT)
        reach = torch.minimum(reach, ranked[:, min(_MAX_COPIES, ranked.shape[1] - 1)])
        return _distance(images, others, columns) <= reach[:, None] + 1e-3


def _distance(first: Tensor, second: Tensor, columns: slice) -> Tensor:
    return torch.cdist(first[:, columns], second[:, columns], compute_mode="donot_use_mm_for_euclid_dist")
