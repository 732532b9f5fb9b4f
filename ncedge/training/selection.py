"""Which branches earn their place for a product, judged on its good images and synthetic damage."""

import logging
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ncedge.models.tensors import scope
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.synthetic import blemish, damage, misassemble

log = logging.getLogger(__name__)

_DAMAGE: dict[str, Callable[[np.ndarray, np.random.Generator, int], np.ndarray]] = {
    "structural": lambda frame, rng, _: damage(frame, rng, most=0.04)[0],
    "logical": lambda frame, rng, _: misassemble(frame, rng),
    "fine": blemish,
}
_VISIBLE = 0.7  # AUROC; damage that no branch sees this well says nothing about them
_MARGIN = 0.08  # AUROC behind the best branch; about twice the noise of so few samples


def choose_branches(
    recipe: RecipeModel, name: str, product: ProductMemory, good: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights`, with 0 for each branch that is far behind the best on every kind of damage.

    `good` holds the (images, branches) held-out scores of good images.
    """
    aurocs = [(1 + np.sign(raw[:, None] - good).mean((0, 1))) / 2 for raw in damage_scores(recipe, product).values()]
    kept = helpful(np.array(aurocs) * (weights > 0)) | [
        not branch.optional for branch in recipe.config.branches.values()
    ]
    for branch, keep, found in zip(recipe.config.branches, kept & (weights > 0), np.transpose(aurocs), strict=True):
        figures = ", ".join(f"{100 * auroc:.0f} on {kind}" for kind, auroc in zip(_DAMAGE, found, strict=True))
        log.info("%s: %s %s (AUROC %s damage)", name, "keeping" if keep else "dropping", branch, figures)
    return weights * kept


def damage_scores(recipe: RecipeModel, product: ProductMemory) -> dict[str, np.ndarray]:
    """For each kind of damage, the (samples, branches) held-out scores of the product's damaged samples."""
    rng, samples = np.random.default_rng(recipe.config.seed), scope(product.tensors, "samples")
    scores = defaultdict(list)
    for frame, origin in zip(samples["frame"].cpu().numpy(), samples["origin"], strict=True):
        frames = np.stack([change(frame, rng, recipe.geometry.patch) for change in _DAMAGE.values()])
        raw = product.held_out(recipe.embed(frames) | {"origin": origin.expand(len(frames), -1)})
        for kind, row in zip(_DAMAGE, raw, strict=True):
            scores[kind].append(row)
    return {kind: np.array(rows) for kind, rows in scores.items()}


def helpful(aurocs: np.ndarray) -> np.ndarray:
    """(branches,) bool, from (kinds of damage, branches) AUROCs. With no evidence, all stay."""
    telling = aurocs[aurocs.max(1) >= _VISIBLE]
    near_best = telling >= telling.max(1, keepdims=True) - _MARGIN
    return near_best.any(0) if len(telling) else np.ones(aurocs.shape[1], bool)
