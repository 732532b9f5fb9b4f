"""Writing new limits into a bundle. Its graphs and engines stay as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import role_in, training_notes, write_training_notes
from ncedge.formats.products import Product, rounded_scores
from ncedge.formats.storage import drafting, lock
from ncedge.imaging.vitals import rescaled_baseline
from ncedge.runtime.bundle import Bundle, Recipe
from ncedge.runtime.probes import holds_a_reject


@dataclass(frozen=True)
class NewLimit:
    factor: float  # times the present limit
    product: Product  # what the manifest says from now on


def store_limits(bundle: Bundle, limits: Mapping[str, NewLimit], settings: dict[str, Any]) -> None:
    """`limits` are by product name, and `settings` are fields of the manifest."""
    with drafting(bundle.folder) as draft:
        draft.parts, recipes = dict(bundle.manifest.parts), []
        write_training_notes(draft, training_notes(bundle.folder, bundle.manifest))
        for recipe in bundle.recipes:
            new = [limits.get(product.name, NewLimit(1, product)) for product in recipe.info.products]
            recipes.append(recipe.info.model_copy(update={"products": tuple(limit.product for limit in new)}))
            for role, arrays in _rescaled(recipe, np.array([limit.factor for limit in new], np.float32)).items():
                with draft.part(role_in(recipe.index, role), ".safetensors") as path:
                    path.write_bytes(save(arrays))
        draft.commit(bundle.manifest.model_copy(update=settings | {"parts": draft.parts, "recipes": tuple(recipes)}))


def _rescaled(recipe: Recipe, factors: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """A recipe's state and probes, with each product's limit multiplied by its factor."""
    state, probes = recipe.state(), recipe.probes()
    rounded = recipe.bundle.manifest.rounded
    held_a_reject, product, novelty = holds_a_reject(probes, rounded), probes["product"], probes["novelty"]
    state["calibration.limit"] = state["calibration.limit"] * factors
    for name in probes.keys() & {"score", "map", "filtered_map"}:  # the outputs in units of the limit
        probes[name] = np.ascontiguousarray((probes[name].T / factors[product]).T)
    weighted = probes["branches"].astype(float) * state["calibration.weight"][product]
    fused = np.linalg.norm(weighted, recipe.bundle.manifest.norm, axis=1) / state["calibration.limit"][product]
    probes["score"] = np.where(novelty > 1, np.maximum(fused, novelty), probes["score"]).astype(np.float32)
    if held_a_reject and not holds_a_reject(probes, rounded):
        raise NcedgeError("nothing was changed: that limit would pass even the grossly damaged probe images")
    return {"state": state, "probes": probes}


def set_limit(folder: Path, score: float, settings: dict[str, Any]) -> None:
    """Make today's `score` the limit of every product."""
    Bundle.open(folder)
    with lock(folder):
        bundle, limits = Bundle.open(folder), {}
        for product in bundle.manifest.products:
            update = {
                "limit_set_by_hand": True,
                "good_scores": rounded_scores(each / score for each in product.good_scores),
                "baseline": rescaled_baseline(product.baseline, score),
            }
            limits[product.name] = NewLimit(score, product.model_copy(update=update))
        store_limits(bundle, limits, settings)
