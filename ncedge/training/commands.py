"""Training a new model, and teaching an existing one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import check_destination, lock, read_manifest
from ncedge.models.encoders import patch_size
from ncedge.models.tensors import scope
from ncedge.models.weights import fetch
from ncedge.training.config import Config
from ncedge.training.model import TrainedModel
from ncedge.training.recipe import RecipeModel, pick_device
from ncedge.training.report import Report
from ncedge.training.stream import Stream
from ncedge.training.survey import Survey

log = logging.getLogger(__name__)


def new_recipe(images: Sequence[Path], config: Config, device: str = "auto") -> RecipeModel:
    """A recipe that fits these images' geometry and has learned nothing yet."""
    survey = Survey(images)
    weights = {name: fetch(source, name in config.branch_networks) for name, source in config.pretrained.items()}
    geometry = survey.geometry(config, patch_size(next(iter(weights.values()))))
    ignored = survey.ignored(Path(config.ignore), geometry) if config.ignore else None
    branches = {name: branch.fitted(geometry) for name, branch in config.branches.items()}
    return RecipeModel(
        config.model_copy(update={"branches": branches}), geometry, weights, ignored, pick_device(device)
    )


def train(
    images: Sequence[Path], folder: Path, preset: str, config: Config, replace: bool = False, device: str = "auto"
) -> tuple[ModelManifest, Report]:
    check_destination(folder, ModelManifest, replace)
    recipe = new_recipe(images, config, device)
    log.info("Training on %d images at %d×%d on %s", len(images), *recipe.geometry.size, recipe.device)
    report = Stream(recipe).learn(images)
    for name, learner in recipe.learners.items():
        learner.review(
            {key: scope(product.tensors, f"calibration_set.{name}") for key, product in recipe.products.items()}
        )
    check_destination(folder, ModelManifest, replace)  # it may have appeared meanwhile
    return TrainedModel(preset, [recipe]).save(folder), report


def update(
    folder: Path, images: Sequence[Path], device: str = "auto", new_products: bool = True
) -> tuple[ModelManifest, Report]:
    """Learn more images. A second update waits for the first and builds on its result."""
    read_manifest(folder, ModelManifest)
    with lock(folder):
        model = TrainedModel.load(folder, pick_device(device))
        report = Stream(model.recipes[0], new_products).learn(images)
        return model.save(folder), report
