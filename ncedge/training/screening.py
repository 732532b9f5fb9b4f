"""Finding the defects among images that were given as good, and showing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ncedge.errors import NcedgeError, name_some
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.decoding import read_image
from ncedge.imaging.overlays import overlay, with_banner
from ncedge.models.tensors import dots, take
from ncedge.runtime.oddness import FENCE, Oddness, is_group
from ncedge.training.encoding import Encoded, pools
from ncedge.training.family import LearnedFamily
from ncedge.training.learning import Images, set_limit
from ncedge.training.product import LearnedProduct
from ncedge.training.sorting import Lot

_LONE, _ODD = 4, 2  # standard deviations
_COMPARED, _CELLS = 8, 800  # images of a group, and patches of each, at most
_UNEXPLAINED = 1.1  # times the distance between good images
_LEAST_DEVIATION = 0.03  # of the logarithm of a raw score
_SHOWN, _COLUMNS, _SIDE = 48, 4, 400  # images on a contact sheet, and pixels a side


@dataclass(frozen=True)
class Spot:
    """An image that has a local defect."""

    image: Encoded
    family: LearnedFamily
    anomaly: np.ndarray
    score: float


class LooksDefective(NcedgeError):
    def __init__(self, spots: Sequence[Spot], images: int) -> None:
        named = name_some([spot.image.path for spot in spots])
        super().__init__(f"nothing was learned: {len(spots)} of {images} images look defective: {named}")
        self.spots = spots


def spots(family: LearnedFamily, product: LearnedProduct, images: Images, limit: float = 1) -> dict[int, Spot]:
    """Those of the images that a product, which has not learned them, rejects for a local defect."""
    state, presence, usual, found = family.state(product), family.presence(product), usual_level(family, product), {}
    for serial, image in images.items():
        (row,) = pools(family, [image])
        outputs = family.detector.judge({name: each.float() for name, each in row.items()}, state)
        anomaly, score = outputs["map"][0].cpu().numpy(), float(outputs["score"])
        if Oddness.of(score, anomaly, row["frame"][0].cpu().numpy(), presence).is_spot(usual, limit):
            found[serial] = Spot(image, family, anomaly, score)
    return found


def lone_spots(family: LearnedFamily, product: LearnedProduct, images: Images) -> dict[int, Spot]:
    """Likewise among images that it has learned. A whole group of them raises `LooksDefective`.

    Defects that are alike vouch for each other, so the oddest third are judged by the rest. Glare and dirt come in
    groups too, so a spot is set aside only if no other image explains it.
    """
    serials, memories = product.kept["serial"], [bool(branch.oddest_width) for branch in family.branches.values()]
    if not any(memories):
        return {}
    rest, rounds, floors = product, [], family.floors[memories]
    for _ in range(2):  # each round exposes the defects that had hidden behind those of the last
        raw = family.raw(family.held_out(rest, product.kept, only=[*compress(family.branches, memories)]))
        rounds.append(_deviations(np.maximum(raw, floors)))
        oddest = (-rounds[-1].sum(1)).argsort()[: len(raw) // 3]
        rest = product.without(serials[oddest])
    raw = family.raw(family.held_out(rest, product.kept))
    rounds.append(_deviations(np.maximum(raw[:, memories], floors)))
    rest = set_limit(family, rest, np.delete(raw, oddest, axis=0))
    rows = {int(serials[row]): row for row in oddest if int(serials[row]) in images and rounds[-1][row].max() > _ODD}
    found = spots(family, rest, {serial: images[serial] for serial in rows}, FENCE)
    usual = [images[serial] for serial in rest.kept["serial"].tolist() if serial in images]
    if is_group((spot.score for spot in found.values()), len(images)) and _is_damage([*found.values()], usual):
        raise LooksDefective(list(found.values()), len(images))
    return {serial: spot for serial, spot in found.items() if rounds[0][rows[serial]].mean() > _LONE}


def refuse_damaged_lookalike(lot: Lot, larger: Lot) -> None:
    """Gross defects that are alike can pass for a new product, but a larger one of their family sees them as spots."""
    some = dict(enumerate(lot.images[:_SHOWN]))
    found = list(spots(lot.family, lot.family.products[larger.product.name], some, FENCE).values())
    if len(found) > len(some) / 2 and _is_damage(found, larger.images):
        raise LooksDefective(found, len(lot.images) + len(larger.images))


def _is_damage(group: Sequence[Spot], usual: Sequence[Encoded]) -> bool:
    """Damage goes one way: a damaged part has patches that no good one has, but it explains a good one well."""
    family, count = group[0].family, min(_COMPARED, len(group), len(usual) // 2)
    memories = [name for name, each in family.config.branches.items() if each.kind == "memory" and not each.zoomed]
    if not memories or not count:
        return False
    odd, good, others = (
        torch.cat([pool[f"{memories[0]}.patches"] for pool in pools(family, images)]).float()
        for images in ([spot.image for spot in group[:count]], usual[:count], usual[count : 2 * count])
    )

    def distance(images: Tensor, reference: Tensor) -> float:
        rows = reference[:, :: 1 + reference.shape[1] // _CELLS].flatten(0, 1)
        nearest = torch.stack([(2 - 2 * dots(patches, rows).amax(1)).abs().sqrt() for patches in images])
        return float(nearest.quantile(0.995, dim=1).median())

    return distance(good, odd) < _UNEXPLAINED * distance(good, others) < distance(odd, others)


def _deviations(raw: np.ndarray) -> np.ndarray:
    """Of (images, memories) scores from their median. The spread comes from the lower half, where no defect lies."""
    low, median = np.quantile(logs := np.log(raw), [0.1, 0.5], axis=0)
    return (logs - median) / np.maximum((median - low) / 1.28, _LEAST_DEVIATION)


def usual_level(family: LearnedFamily, product: LearnedProduct) -> float:
    """The level of the map on a good part, from a few of the product's own frames, had it not learned them."""
    few, presence = take(product.samples, slice(min(3, len(product.scores) // 3))), family.presence(product)
    frames = few["frame"].cpu().numpy()
    maps = family.predict(frames, family.state(product.without(few["serial"])))["map"]
    return float(np.median([Oddness.of(0, *pair, presence).level for pair in zip(maps, frames, strict=True)]))


def contact_sheet(found: Sequence[Spot]) -> np.ndarray:
    """A BGR picture of the first images, each with its heatmap, its score and its name."""
    cells = []
    for spot in found[:_SHOWN]:
        pixels, geometry = read_image(spot.image.path), spot.family.geometry
        anomaly = AnomalyMap(cv2.resize(spot.anomaly, geometry.size), geometry, pixels.shape[:2], spot.image.window)
        picture = overlay(pixels, anomaly, (), (), _SIDE)
        square = cv2.copyMakeBorder(picture, 0, _SIDE - len(picture), 0, _SIDE - picture.shape[1], cv2.BORDER_CONSTANT)
        cells.append(with_banner(square, "review", spot.score, str(Path(*spot.image.path.parts[-2:]))))
    columns = min(_COLUMNS, len(cells))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[start : start + columns]) for start in range(0, len(cells), columns)])
