"""Which branches earn their place for a product, judged on its good images and synthetic damage."""

import logging

import numpy as np

from ncedge.models.tensors import scope
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.synthetic import damage, misassemble

log = logging.getLogger(__name__)

_DAMAGE = {"structural": lambda frame, rng: damage(frame, rng, most=0.04)[0], "logical": misassemble}
_VISIBLE = 0.7  # AUROC; damage that no branch sees this well says nothing about them
_MARGIN = 0.08  # AUROC behind the best branch; about twice the noise of so few samples


def choose_branches(
    recipe: RecipeModel, name: str, product: ProductMemory, good: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights`, with 0 for each branch that is far behind the best on every kind of damage.

    `good` holds the (images, branches) held-out scores of good images.
    """
    rng, samples = np.random.default_rng(recipe.config.seed), scope(product.tensors, "samples")
    aurocs = []
    for change in _DAMAGE.values():
        damaged = [
            product.held_out(recipe.embed(change(frame, rng)[None]) | {"origin": origin[None]})
            for frame, origin in zip(samples["frame"].cpu().numpy(), samples["origin"], strict=True)
        ]
        aurocs.append((1 + np.sign(np.array(damaged) - good).mean((0, 1))) / 2)
    kept = helpful(np.array(aurocs) * (weights > 0)) | [
        branch.info(key).veto for key, branch in recipe.detector.branches.items()
    ]
    for branch, keep, found in zip(recipe.config.branches, kept & (weights > 0), np.transpose(aurocs), strict=True):
        figures = ", ".join(f"{100 * auroc:.0f} on {kind}" for kind, auroc in zip(_DAMAGE, found, strict=True))
        log.info("%s: %s %s (AUROC %s damage)", name, "keeping" if keep else "dropping", branch, figures)
    return weights * kept


def helpful(aurocs: np.ndarray) -> np.ndarray:
    """(branches,) bool, from (kinds of damage, branches) AUROCs. With no evidence, all stay."""
    telling = aurocs[aurocs.max(1) >= _VISIBLE]
    near_best = telling >= telling.max(1, keepdims=True) - _MARGIN
    return near_best.any(0) if len(telling) else np.ones(aurocs.shape[1], bool)
