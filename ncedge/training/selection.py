"""How much each branch counts for a product, judged on its good images and synthetic damage."""

import logging
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from ncedge.branches.settings import BranchSettings
from ncedge.models.tensors import concatenate, scope
from ncedge.training.encoding import pool_size
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.synthetic import blemish, damage, misassemble

log = logging.getLogger(__name__)

_DAMAGE: dict[str, Callable[[np.ndarray, np.random.Generator, int], np.ndarray]] = {
    "structural": lambda frame, rng, _: damage(frame, rng, most=0.04)[0],
    "logical": lambda frame, rng, _: misassemble(frame, rng),
    "fine": blemish,
}
_SLOPE = 3  # share of its weight that a branch loses, for each unit of AUROC that it is behind the best
_BETTER = 0.01  # AUROC, by which a branch on trial must beat the others
_BLIND, _CLEAR = 0.55, 0.75  # AUROCs on logical damage, between which a logical branch gains its weight
_ALONE = 1.15  # its weight then; one logical branch stands against several structural ones that rise together
_LEAST = 0.5  # weight; with less, a branch hardly changes a score and is not worth its time


def choose_branches(
    recipe: RecipeModel, name: str, product: ProductMemory, good: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights`, with those of the optional branches set by how well they see synthetic damage.

    `good` holds the (images, branches) held-out scores of good images.
    """
    scores = damage_scores(recipe, product)
    aurocs = {kind: (1 + np.sign(raw[:, None] - good).mean((0, 1))) / 2 for kind, raw in scores.items()}
    optional = (weights > 0) & [branch.optional for branch in recipe.config.branches.values()]
    logical = optional & [branch.axis == "logical" for branch in recipe.detector.branches.values()]
    if not (structural := optional & ~logical).any():
        return weights
    weights = weights.copy()
    overall = np.mean([*aurocs.values()], axis=0)
    weights[structural] *= passed_trial(
        list(compress(recipe.config.branches.values(), structural)), overall[structural]
    )
    weights[structural] = structural_weights(weights[structural], overall[structural])
    weights[logical] = logical_weights(weights[logical], aurocs["logical"][logical])
    for index, branch in compress(enumerate(recipe.config.branches), optional):
        figures = ", ".join(f"{100 * found[index]:.0f} on {kind}" for kind, found in aurocs.items())
        outcome = f"keeping {branch} at weight {weights[index]:.2f}" if weights[index] else f"dropping {branch}"
        log.info("%s: %s (AUROC %s damage)", name, outcome, figures)
    return weights


def damage_scores(recipe: RecipeModel, product: ProductMemory) -> dict[str, np.ndarray]:
    """For each kind of damage, the (samples, branches) held-out scores of the product's damaged samples."""
    rng, samples = np.random.default_rng(recipe.config.seed), scope(product.tensors, "samples")
    scores, together = [], max(1, pool_size(recipe) // len(_DAMAGE))
    for frames, origins in zip(samples["frame"].split(together), samples["origin"].split(together), strict=True):
        damaged = (
            np.stack([change(frame, rng, recipe.geometry.patch) for change in _DAMAGE.values()])
            for frame in frames.cpu().numpy()
        )
        evidence = concatenate([recipe.embed_lightly(each) for each in damaged])
        scores.append(product.held_out(evidence | {"origin": origins.repeat_interleave(len(_DAMAGE), 0)}))
    return {kind: np.concatenate(scores)[index :: len(_DAMAGE)] for index, kind in enumerate(_DAMAGE)}


def passed_trial(branches: Sequence[BranchSettings], aurocs: np.ndarray) -> list[bool]:
    """Which branches stay: not one on trial that another of its view matches, so that their encoder can stop early."""
    settled = [(branch.view, auroc) for branch, auroc in zip(branches, aurocs, strict=True) if not branch.on_trial]
    return [
        not branch.on_trial or all(own > auroc + _BETTER for view, auroc in settled if view == branch.view)
        for branch, own in zip(branches, aurocs, strict=True)
    ]


def structural_weights(weights: np.ndarray, aurocs: np.ndarray) -> np.ndarray:
    """(branches,) weights, from those of the settings and each branch's AUROC. The largest is 1."""
    lowered = weights * (1 - _SLOPE * (aurocs.max() - aurocs))
    lowered /= lowered.max()
    return lowered * (lowered > _LEAST)


def logical_weights(weights: np.ndarray, aurocs: np.ndarray) -> np.ndarray:
    """Likewise, but not by comparison: synthetic misassembly leaves seams, which flatter the structural branches."""
    earned = weights * np.interp(aurocs, (_BLIND, _CLEAR), (0, _ALONE))
    return earned * (earned > _LEAST)
