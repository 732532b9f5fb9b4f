"""Refusing a folder of defects among the good images, whatever it is called.

Damage goes one way: a damaged part has patches that no good part has, but it explains a good part well.
Images from another day or camera differ in both directions.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncedge.errors import NcedgeError
from ncedge.training.encoding import Encoded

Sorted = tuple[str | None, list[Encoded]]  # a product, and some of its images

_SAMPLE = 12  # images of a folder
_FEWEST = 4  # images that say something about a folder
_FOLDERS = 64  # at most are looked at
_REFERENCES = 3  # the largest folders, which the others are compared with
_CELLS = 600  # at most, of an image
_PEAK = 0.01  # of an image's patches
_APART = 0.85  # the chance that an image of the folder has a higher peak than one of the reference
_CLEARLY = 1.1  # times the reference's own peaks
_ONE_WAY = 3  # times as much as the reference's peaks rise against the folder


@dataclass
class _Folder:
    products: Counter[str | None] = field(default_factory=Counter)
    patches: list[Tensor] = field(default_factory=list)  # (L, D) unit vectors of each image in a uniform sample

    def add(self, product: str | None, patches: Tensor, rng: np.random.Generator) -> None:
        self.products[product] += 1
        slot = len(self.patches) if len(self.patches) < _SAMPLE else int(rng.integers(self.products.total()))
        if slot < _SAMPLE:
            self.patches[slot : slot + 1] = [patches[:: 1 + len(patches) // _CELLS].half()]


def refusing_defects(groups: Iterable[Sorted]) -> Iterator[Sorted]:
    """Pass the groups on. After the last, raise if a folder holds damaged forms of what another holds."""
    folders: dict[Path, _Folder] = {}
    rng = np.random.default_rng(0)
    for product, images in groups:
        for image in images:
            patches = next((value[0] for name, value in image.tensors.items() if name.endswith(".patches")), None)
            if patches is not None and (image.path.parent in folders or len(folders) < _FOLDERS):
                folders.setdefault(image.path.parent, _Folder()).add(product, patches, rng)
        yield product, images
    _refuse({path: folder for path, folder in folders.items() if len(folder.patches) >= _FEWEST})


def _refuse(folders: Mapping[Path, _Folder]) -> None:
    for reference in sorted(folders, key=lambda path: -folders[path].products.total())[:_REFERENCES]:
        good = folders[reference]
        for path, other in folders.items():
            same = other.products.most_common(1)[0][0] == good.products.most_common(1)[0][0]
            if path != reference and damaged_forms(torch.stack(other.patches), torch.stack(good.patches), same):
                raise NcedgeError(
                    f"nothing was learned: the images in {path} look like damaged forms of those in {reference}. "
                    "Name only the folders of good parts. If these are good too, add --keep-suspects"
                )


def damaged_forms(images: Tensor, good: Tensor, same_product: bool) -> bool:
    """Whether the (N, L, D) patches of some images show the product of the (M, L, D) `good` ones, but damaged."""
    peaks, usual = _peaks(images, good), _peaks(good, good)
    rise = np.median(peaks) / np.median(usual)
    if rise < _CLEARLY or np.mean(peaks[:, None] > usual) < _APART:
        return False
    own, back = np.median(_peaks(images, images)), np.median(_peaks(good, images))
    # Another product does not explain these good parts, or its images all differ in one way and explain each other.
    like_damage = back < _CLEARLY**2 * np.median(usual) and own > _CLEARLY * np.median(usual)
    return bool(rise > (back / own) ** _ONE_WAY and (same_product or like_damage))


def _peaks(images: Tensor, reference: Tensor) -> np.ndarray:
    """(N,): how far each image's oddest patches are from the reference, less the image at its own index."""
    peaks = []
    for index, patches in enumerate(images.float()):
        rows = reference[torch.arange(len(reference)) != index % len(reference)].flatten(0, 1).float()
        distances = (2 - 2 * (patches @ rows.T).amax(1)).clamp(min=1e-4).sqrt()
        peaks.append(float(distances.topk(max(1, round(_PEAK * len(distances)))).values.mean()))
    return np.array(peaks)
