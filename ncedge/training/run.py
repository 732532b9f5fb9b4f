"""Training and updating, stage by stage: read and encode, sort into products, learn, screen, set the limit, teach."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from ncedge.datasets.defects import Marked
from ncedge.errors import NcedgeError, NothingNew
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import check_destination, lock, read_manifest
from ncedge.imaging.decoding import write_image
from ncedge.models.device import pick_device
from ncedge.settings.config import Config
from ncedge.training import examples, learning, screening, sorting, teaching
from ncedge.training.family import LearnedFamily
from ncedge.training.model import SET_ASIDE, TrainedModel
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Report

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    good: Sequence[Path] = ()
    defects: Sequence[Marked] = ()
    new_products: bool = True
    keep_suspects: bool = False  # the user says that images which look defective are good


def train(job: Job, folder: Path, preset: str, config: Config, replace: bool = False, device: str = "auto") -> Report:
    check_destination(folder, ModelManifest, replace)
    model = TrainedModel.blank(preset, config, pick_device(device))
    report, sheet = _learn_or_show(model, job, folder)
    check_destination(folder, ModelManifest, replace)  # it may have appeared meanwhile
    return _save(model, folder, report, sheet)


def update(job: Job, folder: Path, device: str = "auto") -> Report:
    """A second update waits for the first and builds on its result."""
    read_manifest(folder, ModelManifest)
    with lock(folder):
        model = TrainedModel.load(folder, pick_device(device))
        report, sheet = _learn_or_show(model, job, folder)
        if not report.learned and not report.lessons and not report.harmless:
            message = "nothing was learned: no image is readable, new, and of a product that the model knows"
            raise NothingNew(message, report.strays)
        return _save(model, folder, report, sheet)


@torch.no_grad()
def learn(model: TrainedModel, job: Job) -> tuple[Report, list[screening.Spot]]:
    """Change a model in memory. Also returns the images that were set aside."""
    report, aside = Report(), []
    with TemporaryDirectory(prefix="ncedge-") as name:
        lots = sorting.sort(model, job.good, scratch := Path(name), report, job.new_products)
        for family in model.families:
            learning.observe(family, [image for lot in lots if lot.family is family for image in lot.images], job.good)
        for lot in lots:
            product, spots = _learn_lot(lot, job.keep_suspects, report)
            lot.family.products[product.name] = product
            aside += spots
        bad = examples.add(model, job.defects, scratch, report)
        changed = {lot.product.name for lot in (*lots, *bad)}
        for family in model.families:
            for product in family.products.values():
                if product.name in changed or (lots and any(branch.shared for branch in family.branches.values())):
                    family.products[product.name] = _finish(family, product, report)
        for lot, larger in combinations(sorted(lots, key=lambda lot: len(lot.images)), 2):
            if (
                model.config.set_aside
                and not job.keep_suspects
                and lot.family is larger.family
                and not lot.product.images
            ):
                screening.refuse_damaged_lookalike(lot, larger)
    learning.review_counts(model.families)
    return report, aside


def _learn_lot(lot: sorting.Lot, keep_suspects: bool, report: Report) -> tuple[LearnedProduct, list[screening.Spot]]:
    family, product = lot.family, lot.product
    torch.manual_seed(family.config.seed + product.next_serial)
    images = dict(enumerate(lot.images, product.next_serial))

    # A product that exists already judges the new images first.
    rejected = list(screening.spots(family, product, images).values()) if product.images else []
    if rejected and not keep_suspects:
        raise screening.LooksDefective(rejected, len(images))
    report.suspects += [spot.image.path for spot in rejected]

    product = learning.remember(family, product, images)
    product = learning.keep(family, product, images, picked={spot.image for spot in rejected})

    # Then each new image is judged by all the others.
    spots = screening.lone_spots(family, product, images) if family.config.set_aside and not keep_suspects else {}
    for path in dict.fromkeys(spot.image.path for spot in spots.values()):
        log.warning("Left out %s: it looks defective", path)
        report.set_aside.append(path)

    report.learned[product.name] = len(images) - len(spots)
    if not product.images:
        report.new_products[product.name] = [image.path for serial, image in images.items() if serial not in spots]
    return learning.enrol(family, product, images, set_aside=list(spots)), list(spots.values())


def _finish(family: LearnedFamily, product: LearnedProduct, report: Report) -> LearnedProduct:
    """Set its limit, with its defects if they gain something."""
    found, former = family.held_out(product, product.kept), product.calibration
    product = learning.set_limit(family, product, raw := family.raw(found))
    if len(product.defects):
        product, report.lessons[product.name] = teaching.teach(family, product, found)
    if former:
        before = former.score(raw, family.config.fusion.p)
        report.limit_change[product.name] = float(np.median(before / product.scores.numpy())) - 1
    return replace(product, level=torch.tensor(screening.usual_level(family, product)))


def _learn_or_show(model: TrainedModel, job: Job, folder: Path) -> tuple[Report, np.ndarray | None]:
    try:
        report, aside = learn(model, job)
    except screening.LooksDefective as stop:
        picture = folder.resolve().with_name(f"{folder.resolve().name}-suspects.jpg")
        write_image(picture, screening.contact_sheet(stop.spots))
        for spot in stop.spots:
            log.warning("%s looks defective", spot.image.path)
        advice = "Take out the bad parts, or add --keep-suspects if all are good"
        raise NcedgeError(f"{stop}. See {picture}. {advice}") from stop
    return report, screening.contact_sheet(aside) if aside else None


def _save(model: TrainedModel, folder: Path, report: Report, contact_sheet: np.ndarray | None) -> Report:
    part = model.save(folder, contact_sheet).parts.get(SET_ASIDE)
    return replace(report, contact_sheet=folder / part.path if part else None)
