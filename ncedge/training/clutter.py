"""Telling clutter beside a good part from a defect on it, in the images that training would leave out."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.imaging.presence import learn_presence, part_mask
from ncedge.models.tensors import scope, take
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel

_AS_ODD = 0.95  # of an image's oddest patch
_USUALLY = 0.15  # of the samples have their part in a place; glare in one image can look like part of it


def odd_on_the_part(recipe: RecipeModel, product: ProductMemory, images: Mapping[int, Path]) -> list[int]:
    """The serials of those images whose part is about as odd as anything in them. All, if no part can be found.

    The others show a rare rail or crumb, which the model must learn so that it does not reject the next one.
    """
    memories = {name: branch for name, branch in recipe.detector.branches.items() if branch.oddest_width}
    samples = product.tensors["samples.frame"].cpu().numpy()
    if not images or not memories or not (presence := learn_presence(samples)):
        return list(images)
    usual = np.mean([part_mask(frame, presence) for frame in samples], axis=0) > _USUALLY
    without = ProductMemory(product.config, product.learners, dict(product.tensors))
    without.forget(list(images))
    states = {name: recipe.learners[name].state(scope(without.tensors, f"store.{name}"), {}) for name in memories}

    def on_the_part(frame: np.ndarray) -> bool:
        embedding, part, votes = recipe.embed(frame[None]), usual & part_mask(frame, presence), []
        for name, branch in memories.items():
            cells = branch(scope(embedding, name), take(states[name], None))["raw_map"][0].cpu().numpy()
            touched = cv2.resize(part.astype(np.float32), cells.shape[::-1], interpolation=cv2.INTER_AREA) > 0
            votes.append(not touched.any() or cells[touched].max() >= _AS_ODD * cells.max())
        return bool(np.mean(votes) > 0.5)

    return [serial for serial, path in images.items() if on_the_part(preprocess(read_image(path), recipe.geometry))]
