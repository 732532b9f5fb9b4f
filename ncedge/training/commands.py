"""Training a new model, and teaching an existing one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ncedge.config import Config
from ncedge.manifests import ModelManifest
from ncedge.models.encoders import patch_size
from ncedge.models.weights import fetch
from ncedge.storage import check_destination, lock, read_manifest
from ncedge.training.model import Model, pick_device
from ncedge.training.stream import Report, Stream
from ncedge.training.survey import Survey

log = logging.getLogger(__name__)


def new_model(images: Sequence[Path], preset: str, config: Config, device: str = "auto") -> Model:
    """A model that fits these images' geometry and has learned nothing yet."""
    survey = Survey(images)
    weights = {name: fetch(source) for name, source in config.used_encoders.items()}
    geometry = survey.geometry(config, patch_size(next(iter(weights.values()))))
    ignored = survey.ignored(Path(config.ignore), geometry) if config.ignore else None
    return Model(preset, config, geometry, weights, ignored, pick_device(device))


def train(
    images: Sequence[Path], folder: Path, preset: str, config: Config, replace: bool = False, device: str = "auto"
) -> tuple[ModelManifest, Report]:
    check_destination(folder, ModelManifest, replace)
    model = new_model(images, preset, config, device)
    log.info("Training on %d images at %d×%d on %s", len(images), *model.geometry.size, model.device)
    report = Stream(model).learn(images)
    check_destination(folder, ModelManifest, replace)  # it may have appeared meanwhile
    return model.save(folder), report


def update(folder: Path, images: Sequence[Path], device: str = "auto") -> tuple[ModelManifest, Report]:
    """Learn more images. A second update waits for the first and builds on its result."""
    read_manifest(folder, ModelManifest)
    with lock(folder):
        model = Model.load(folder, pick_device(device))
        report = Stream(model).learn(images)
        return model.save(folder), report
