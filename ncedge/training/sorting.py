"""Sorting unlabelled images into products, by how alike their descriptors are."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from ncedge.calibration.limits import MIN_PARTS
from ncedge.errors import ImageError, NcedgeError, name_some
from ncedge.formats.model import ModelFamily
from ncedge.imaging.decoding import read_image
from ncedge.imaging.fingerprints import is_copy
from ncedge.models.coreset import greedy_coreset
from ncedge.runtime.routing import rank_families
from ncedge.training.encoding import Encoded, encode
from ncedge.training.family import LearnedFamily
from ncedge.training.model import TrainedModel
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Report

log = logging.getLogger(__name__)

_MAX_STRAYS = 0.1  # of the images; any more, and the product simply varies that much
_LINKED = 2048  # images that stand for all, when each is compared with each
_ROLE_FOLDERS = {"good", "ok", "normal", "train", "validation", "images", "data"}


@dataclass(frozen=True)
class Lot:
    """The new images of one product, which may itself be new."""

    family: LearnedFamily
    product: LearnedProduct
    images: list[Encoded]


def claim(model: TrainedModel, paths: Sequence[Path], scratch: Path, report: Report) -> tuple[list[Lot], list[Path]]:
    """The images of each product that a station would recognise them as, and those that it would not recognise."""
    summaries, lots = [family.summary() for family in model.families if paths], []
    orders = {path: (0,) if len(summaries) == 1 else _likely_families(path, summaries) for path in paths}
    for turn, index in np.ndindex(len(summaries), len(summaries)):
        if waiting := [path for path, order in orders.items() if order[turn] == index]:
            images, family = encode(model.families[index], waiting, scratch, report), model.families[index]
            lots += (found := _share_out(family, [*family.products.values()], images))
            done = {*report.unreadable, *(image.path for lot in found for image in lot.images)}
            orders = {path: order for path, order in orders.items() if path not in done}
    merged = {lot.product.name: replace(lot, images=[]) for lot in lots}
    for lot in lots:
        merged[lot.product.name].images.extend(lot.images)
    return list(merged.values()), list(orders)


def sort(model: TrainedModel, paths: Sequence[Path], scratch: Path, report: Report, may_found: bool) -> list[Lot]:
    """Each product's images, with near-copies left out. New families are added to the model."""
    lots, unknown = claim(model, paths, scratch, report)
    names = [name for family in model.families for name in family.products]
    if len(unknown) >= MIN_PARTS and not may_found:
        raise NcedgeError(
            f"nothing was changed: {name_some(unknown)} are like no product of this model. "
            "If they are good parts of a new product, add --new-products"
        )
    if may_found:  # a new product can be so like a known one that a station takes it for that
        lots = [part for lot in lots for part in _split_off_lookalikes(lot, names)]
    if len(unknown) >= MIN_PARTS or not model.families:
        lots += _found(model, unknown, names, scratch, report)
    if len(names) > model.config.max_products:
        raise NcedgeError(f"nothing was learned: {name_some(names)} are more products than `max_products` allows")
    placed = {*report.unreadable, *(image.path for lot in lots for image in lot.images)}
    leave_out(
        [path for path in unknown if path not in placed], f"it is like no product with {MIN_PARTS} images", report
    )
    return [lot for each in lots if (lot := _without_copies(each, report)).images]


def leave_out(paths: Sequence[Path], why: str, report: Report) -> None:
    for path in paths:
        log.warning("Left out %s: %s", path, why)
    report.strays += paths


def _found(model: TrainedModel, paths: list[Path], names: list[str], scratch: Path, report: Report) -> list[Lot]:
    """New products, each at the geometry that suits it. Their names are added to `names`."""
    config, first = model.config, not model.families
    scout = model.families[0] if config.shares_input and not first else model.new_family(paths)
    log.info("Training on %d images at %d×%d on %s", len(paths), *scout.geometry.size, scout.device)
    images = encode(scout, paths, scratch, report)
    groups = [group for group in _linked(images, config.product_distance) if len(group) >= MIN_PARTS]
    if first and sum(map(len, groups)) < (1 - _MAX_STRAYS) * len(images) - 1 and len(groups) <= 1:
        groups = [images]
    lots = _share_out(scout, [_new_product(group, names) for group in groups or [images] * first], images)
    if config.shares_input or len(lots) <= 1:
        model.families += [scout] * (bool(lots) and scout not in model.families)
        return lots
    # Products that could be taken for each other share a family, so that one graph picks the nearest.
    _, kin = connected_components(np.array([[_confusable(one, other) for other in lots] for one in lots]))
    for label in np.unique(kin):
        own = {
            index: [*dict.fromkeys(each.path for each in lots[index].images)] for index in np.flatnonzero(kin == label)
        }
        model.families.append(family := model.new_family([path for each in own.values() for path in each]))
        for index, each in own.items():
            lots[index] = Lot(family, lots[index].product, encode(family, each, scratch, report))
    return lots


def _linked(images: list[Encoded], reach: float | None) -> list[list[Encoded]]:
    """Groups in which steps no longer than `reach` lead from any image to any other."""
    if not reach or not images:
        return [images]
    descriptors = torch.stack([image.descriptor for image in images]).cpu()
    nodes = descriptors[greedy_coreset(descriptors, _LINKED)]
    labels = connected_components((1 - nodes @ nodes.T <= reach).numpy())[1][(descriptors @ nodes.T).argmax(1).numpy()]
    return [[images[index] for index in np.flatnonzero(labels == label)] for label in dict.fromkeys(labels)]


def _split_off_lookalikes(lot: Lot, names: list[str]) -> list[Lot]:
    reach = lot.family.config.product_distance
    apart = [image for image in lot.images if reach and lot.product.distance(image.descriptor[None]) > reach]
    new = [_new_product(group, names) for group in _linked(apart, reach) if len(group) >= MIN_PARTS]
    return _share_out(lot.family, [lot.product, *new], lot.images)


def _share_out(family: LearnedFamily, products: list[LearnedProduct], images: list[Encoded]) -> list[Lot]:
    """Each image goes to its nearest product, if it is within that product's radius."""
    if not images or not products:
        return []
    descriptors = torch.stack([image.descriptor for image in images])
    distance, nearest = torch.stack([product.distance(descriptors) for product in products]).min(0)
    owned = [(nearest == index) & (distance <= each.radius(family.config)) for index, each in enumerate(products)]
    lots = [Lot(family, each, [images[i] for i in own.nonzero()]) for each, own in zip(products, owned, strict=True)]
    return [lot for lot in lots if lot.images]


def _new_product(images: list[Encoded], names: list[str]) -> LearnedProduct:
    """It is named after the folder that its middle image is in, and that name is added to `names`."""
    if not images:
        raise NcedgeError("no image can be used")
    folders = images[len(images) // 2].path.resolve().parents
    stem = re.sub(r"[^\w .-]", "_", next((f.name for f in folders if f.name.lower() not in _ROLE_FOLDERS), ""))
    choices = (f"{stem or 'product'}{f'-{number}' * (number > 1)}" for number in count(1))
    names.append(next(name for name in choices if name not in names))
    descriptors = torch.stack([image.descriptor for image in images])
    return LearnedProduct(names[-1], exemplars=descriptors[greedy_coreset(descriptors, _LINKED)])


def _confusable(one: Lot, other: Lot) -> bool:
    aspects = (float(np.median([image.aspect for image in lot.images])) for lot in (one, other))
    near = one.product.distance(other.product.exemplars).min() <= 1.25 * one.product.radius(one.family.config)
    return math.isclose(*aspects, rel_tol=0.05) and bool(near)


def _without_copies(lot: Lot, report: Report) -> Lot:
    known = lot.product.marks.numpy()
    marks, images = np.vstack([known, *(image.fingerprint for image in lot.images)]), []
    for index, image in enumerate(lot.images, len(known)):
        report.copies.append(image.path) if is_copy(marks[index], marks[:index]) else images.append(image)
    if not lot.product.images and len(images) < MIN_PARTS:
        alike = f", and near-copies count once, which leaves {len(images)}" * (len(images) < len(lot.images))
        raise NcedgeError(
            f"nothing was learned: {lot.product.name} has {len(lot.images)} usable images{alike}. "
            f"Training needs at least {MIN_PARTS} different good parts, and 40 or more are better"
        )
    return replace(lot, images=images)


def _likely_families(path: Path, families: Sequence[ModelFamily]) -> tuple[int, ...]:
    """In the order in which a station would try them."""
    try:
        return rank_families(read_image(path), families) if families else ()
    except ImageError:  # it is named when it is read again
        return tuple(range(len(families)))
