"""Training a new model, and teaching an existing one."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from ncedge.errors import NcedgeError
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import check_destination, lock, read_manifest
from ncedge.models.tensors import scope
from ncedge.models.weights import fetch
from ncedge.training.config import Config
from ncedge.training.contact_sheet import contact_sheet
from ncedge.training.defects import add_defects
from ncedge.training.discovery import MIN_IMAGES, Founding
from ncedge.training.model import SET_ASIDE, TrainedModel
from ncedge.training.placing import learn_more, learn_new_products
from ncedge.training.product import FOUNDERS
from ncedge.training.quantising import choose_scales
from ncedge.training.recipe import fitting_recipe, pick_device
from ncedge.training.report import Report

log = logging.getLogger(__name__)


def new_model(
    images: Sequence[Path], preset: str, config: Config, device: str = "auto", keep_suspects: bool = False
) -> tuple[TrainedModel, Report]:
    """Learn a model in memory."""
    weights = {name: fetch(source, name in config.branch_networks) for name, source in config.pretrained.items()}
    model, report = TrainedModel(preset, []), Report()
    chosen_device, scales = pick_device(device), choose_scales(config, weights) if config.int8 else {}
    blank = partial(fitting_recipe, config=config, weights=weights, device=chosen_device, scales=scales)
    with torch.no_grad():
        for recipe in learn_new_products(blank, images, report, Founding(), keep_suspects):
            model.add(recipe)
    if not model.recipes:
        raise NcedgeError(f"training needs at least {MIN_IMAGES} readable images, and 100 or more for a good limit")
    for recipe in model.recipes:
        for name, learner in recipe.learners.items():
            learner.review(
                {key: scope(each.tensors, f"calibration_set.{name}") for key, each in recipe.products.items()}
            )
    return model, report


def train(
    images: Sequence[Path],
    folder: Path,
    preset: str,
    config: Config,
    replace: bool = False,
    device: str = "auto",
    defects: Sequence[Path] = (),
    keep_suspects: bool = False,
) -> tuple[ModelManifest, Report]:
    check_destination(folder, ModelManifest, replace)
    model, report = new_model(images, preset, config, device, keep_suspects)
    add_defects(model, defects, report)
    check_destination(folder, ModelManifest, replace)  # it may have appeared meanwhile
    return _save(model, folder, report), report


def update(
    folder: Path,
    images: Sequence[Path],
    device: str = "auto",
    new_products: bool = True,
    defects: Sequence[Path] = (),
    keep_suspects: bool = False,
) -> tuple[ModelManifest, Report]:
    """Learn more images. A second update waits for the first and builds on its result."""
    read_manifest(folder, ModelManifest)
    with lock(folder), torch.no_grad():
        model, report = TrainedModel.load(folder, pick_device(device)), Report()
        learn_more(model, images, report, new_products, keep_suspects)
        if images and not report.learned:
            raise NcedgeError(f"nothing was learned: a new product needs {FOUNDERS} similar, readable images")
        add_defects(model, defects, report)
        if not report.learned and not report.lessons:
            raise NcedgeError("nothing was learned: none of the defects is readable and of a known product")
        return _save(model, folder, report), report


def _save(model: TrainedModel, folder: Path, report: Report) -> ModelManifest:
    manifest = model.save(folder, contact_sheet(model, report.set_aside) if report.set_aside else None)
    if part := manifest.parts.get(SET_ASIDE):
        report.contact_sheet = folder / part.path
    return manifest
