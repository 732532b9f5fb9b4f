"""The approved limit. Its home is the bundle, where it is a multiple of the limit from training."""

import getpass
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import role_in, training_notes, write_training_notes
from ncedge.formats.products import Product, rounded_scores
from ncedge.formats.storage import drafting, lock
from ncedge.fusion import p_norm
from ncedge.imaging.vitals import rescaled_baseline
from ncedge.runtime.backends.probes import holds_a_reject
from ncedge.runtime.bundle import Bundle

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]


def signed(how: str) -> str:
    """Who sets a limit, when, and how."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "a user with no name"
    return f"set by {user} on {datetime.now().astimezone():%Y-%m-%d %H:%M %Z} {how}"


def at_factor(product: Product, factor: float, **changes: Any) -> Product:
    """What a manifest says of a product whose limit is `factor` times the trained one."""
    step = factor / product.limit_factor
    scaled = {
        "limit_factor": factor,
        "good_scores": rounded_scores(score / step for score in product.good_scores),
        "baseline": rescaled_baseline(product.baseline, step),
    }
    return product.model_copy(update=scaled | changes)


def set_limit(folder: Path, factor: float, settings: dict[str, Any]) -> None:
    """Make every product's limit `factor` times its trained one. `settings` are fields of the manifest."""
    Bundle.open(folder)
    with lock(folder):
        bundle, by_hand = Bundle.open(folder), factor != 1
        changes = {"limit_set_by_hand": by_hand, "limit_origin": signed("by hand") if by_hand else ""}
        moved = [at_factor(each, factor, **changes) for each in bundle.manifest.products if each.limit_factor != factor]
        if moved or settings:
            store_limits(bundle, {product.name: product for product in moved}, settings)


def store_limits(bundle: Bundle, products: Mapping[str, Product], settings: dict[str, Any]) -> None:
    """Give a bundle these products' limits. Its graphs and engines stay as they are."""
    manifest = bundle.manifest
    with drafting(bundle.folder) as draft:
        draft.parts, families = dict(manifest.parts), []
        write_training_notes(draft, training_notes(bundle.folder, manifest))
        for family in bundle.families:
            new = tuple(products.get(product.name, product) for product in family.info.products)
            steps = [now.limit_factor / old.limit_factor for now, old in zip(new, family.info.products, strict=True)]
            families.append(family.info.model_copy(update={"products": new}))
            parts = rescaled(family.state(), family.probes(), steps, manifest.norm, manifest.quantised)
            for role, arrays in parts.items():
                with draft.part(role_in(family.index, role), ".safetensors") as path:
                    path.write_bytes(save(arrays))
        draft.commit(manifest.model_copy(update=settings | {"parts": draft.parts, "families": tuple(families)}))


def rescaled(state: Arrays, probes: Arrays, steps: list[float], norm: float, quantised: bool) -> dict[str, Arrays]:
    """The parts `state` and `probes`, with each product's limit multiplied by its step."""
    factors, product, novelty = np.array(steps, np.float32), probes["product"], probes["novelty"]
    state = state | {"calibration.limit": state["calibration.limit"] * factors}
    in_limits = probes.keys() & {"score", "map", "filtered_map"}
    moved = probes | {name: np.ascontiguousarray((probes[name].T / factors[product]).T) for name in in_limits}
    fused = (
        p_norm(probes["branches"] * state["calibration.weight"][product], norm) / state["calibration.limit"][product]
    )
    moved["score"] = np.where(novelty > 1, np.maximum(fused, novelty), moved["score"]).astype(np.float32)
    if holds_a_reject(probes, quantised) and not holds_a_reject(moved, quantised):
        raise NcedgeError("nothing was changed: that limit would pass even the grossly damaged probe images")
    return {"state": state, "probes": moved}


@dataclass(frozen=True)
class Approvals:
    """The limits of a bundle that an export is about to replace."""

    former: Bundle | None
    model: str  # the checksum of the model that is exported

    def carried(self, product: Product, trained_limit: float) -> Product:
        """A product as the model describes it, with the limit that was approved for it."""
        for family in self.former.families if self.former else ():
            for old, limit in zip(family.info.products, family.state()["calibration.limit"].tolist(), strict=True):
                if old.name == product.name:
                    unchanged = family.bundle.manifest.model == self.model
                    unrecorded = unchanged and not old.limit_origin  # an old bundle may hold it only in its state
                    return _carried(old, product, limit / trained_limit if unrecorded else old.limit_factor, unchanged)
        return product


def _carried(old: Product, new: Product, factor: float, unchanged: bool) -> Product:
    if abs(factor - 1) < 1e-6 and not old.limit_origin:
        return new
    origin = old.limit_origin or "set with an earlier release"
    if old.thumbnail != new.thumbnail:  # which updates keep
        raise NcedgeError(
            f"nothing was changed: {old.name} has a limit of {factor:.3g} times the trained one, {origin}, but this "
            "model was trained anew. Export it to another folder, or drop that limit with `ncedge calibrate --limit 1`"
        )
    log.info("%s keeps its limit of %.3g times the trained one, %s", old.name, factor, origin)
    kept = {name: getattr(old, name) for name in ("limit_set_by_hand", "false_reject", "calibration_images")}
    return at_factor(old if unchanged else new, factor, limit_origin=origin, **kept)
