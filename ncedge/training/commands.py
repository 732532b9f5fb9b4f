"""Training a new model, and teaching an existing one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ncedge.config import COUNT, COUNTER, Config
from ncedge.errors import NcedgeError
from ncedge.manifests import Geometry, ModelManifest
from ncedge.models.counting import LEVELS
from ncedge.models.encoders import patch_size
from ncedge.models.tensors import scope
from ncedge.models.weights import fetch
from ncedge.storage import check_destination, lock, read_manifest
from ncedge.training.count_learner import CountLearner, read_example
from ncedge.training.model import Model, pick_device
from ncedge.training.stream import Report, Stream
from ncedge.training.survey import Survey

log = logging.getLogger(__name__)


def new_model(images: Sequence[Path], preset: str, config: Config, device: str = "auto") -> Model:
    """A model that fits these images' geometry and has learned nothing yet."""
    survey = Survey(images)
    weights = {name: fetch(source, tokenizer=name == COUNTER) for name, source in config.pretrained.items()}
    geometry = survey.geometry(config, patch_size(next(iter(weights.values()))))
    ignored = survey.ignored(Path(config.ignore), geometry) if config.ignore else None
    return Model(preset, _measure_examples(config, geometry), geometry, weights, ignored, pick_device(device))


def _measure_examples(config: Config, geometry: Geometry) -> Config:
    """Fill in how large each marked example is at the model's input."""
    if not config.counting:
        return config
    concepts = tuple(
        concept.model_copy(update={"extent": read_example(concept, geometry)[1][2:]}) if concept.image else concept
        for concept in config.counting.concepts
    )
    counting = config.counting.model_copy(update={"concepts": concepts})
    return config.model_copy(update={"branches": config.branches | {COUNT: counting}})


def _report_counts(model: Model) -> None:
    """Say what the good images hold of each concept, and fail on one that they never show."""
    learner = model.learners.get(COUNT)
    if not isinstance(learner, CountLearner):
        return
    found = {name: learner.found(scope(p.tensors, f"ledger.{COUNT}")) for name, p in model.products.items()}
    for index, concept in enumerate(learner.config.concepts):
        if not any(flags[index] for flags in found.values()):
            advice = "check its box" if concept.image else "try other words, or mark an example with NAME=IMAGE:X,Y,W,H"
            raise NcedgeError(f"{concept.name!r} was not found in the good images; {advice}")
    for name, product in model.products.items():
        ledger = scope(product.tensors, f"ledger.{COUNT}")
        counts = learner.branch.count(ledger["ranked"], learner.state({}, ledger)["levels"][None])[..., LEVELS // 2]
        for concept, seen in zip(learner.config.concepts, counts.T, strict=True):
            usual = seen.mean().round()
            log.info("%s: %d × %s, in %d of %d images", name, usual, concept.name, (seen == usual).sum(), len(seen))


def train(
    images: Sequence[Path], folder: Path, preset: str, config: Config, replace: bool = False, device: str = "auto"
) -> tuple[ModelManifest, Report]:
    check_destination(folder, ModelManifest, replace)
    model = new_model(images, preset, config, device)
    log.info("Training on %d images at %d×%d on %s", len(images), *model.geometry.size, model.device)
    report = Stream(model).learn(images)
    _report_counts(model)
    check_destination(folder, ModelManifest, replace)  # it may have appeared meanwhile
    return model.save(folder), report


def update(folder: Path, images: Sequence[Path], device: str = "auto") -> tuple[ModelManifest, Report]:
    """Learn more images. A second update waits for the first and builds on its result."""
    read_manifest(folder, ModelManifest)
    with lock(folder):
        model = Model.load(folder, pick_device(device))
        report = Stream(model).learn(images)
        return model.save(folder), report
