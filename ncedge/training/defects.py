"""Keeping images of bad parts with the products that they show."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch

from ncedge.training.encoding import Encoded, encode_files
from ncedge.training.lessons import teach_defects
from ncedge.training.model import TrainedModel
from ncedge.training.placing import likely_recipes
from ncedge.training.product import ProductMemory
from ncedge.training.report import Report

log = logging.getLogger(__name__)

MAX_DEFECTS = 64  # frames that a product keeps; the newest stay


@torch.no_grad()
def add_defects(model: TrainedModel, paths: Sequence[Path], report: Report) -> None:
    """Give each bad part to the product that a station takes it for, and teach those products."""
    known = [recipe.summary() for recipe in model.recipes]
    untried, taught = {path: likely_recipes(known, path) for path in paths}, {}
    while untried:
        index = next(iter(untried.values()))[0]
        orders = {path: untried.pop(path)[1:] for path, order in list(untried.items()) if order[0] == index}
        recipe, state = model.recipes[index], model.recipes[index].state()
        for image in chain.from_iterable(encode_files(recipe, list(orders), report, "Reading defects")):
            found = recipe.detector.judge(image.tensors, state)
            if found["novelty"] <= 1:
                name = list(recipe.products)[int(found["product"])]
                _keep(recipe.products[name], image)
                taught[name] = recipe
            elif orders[image.path]:
                untried[image.path] = orders[image.path]
            else:
                log.warning("Left out %s: it is like no product, so it is rejected anyway", image.path)
                report.strays.append(image.path)
    for name, recipe in taught.items():
        report.lessons[name] = teach_defects(recipe, recipe.products[name])


def _keep(product: ProductMemory, image: Encoded) -> None:
    frame = image.tensors["frame"]
    others = product.tensors.get("defects.frame", frame[:0])
    product.tensors["defects.frame"] = torch.cat([others[(others != frame).flatten(1).any(1)], frame])[-MAX_DEFECTS:]
