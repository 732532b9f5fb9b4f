"""Changing a bundle's limits on the station. Its graphs and engines stay as they are."""

import logging
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from ncedge.calibration.limits import support, suspects, upper_limit
from ncedge.errors import NcedgeError
from ncedge.progress import progress
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.inspector import Inspector
from ncedge.runtime.vitals import baseline, vitals
from ncedge.storage import drafting, lock

log = logging.getLogger(__name__)

_Measurement = tuple[float, tuple[float, float]]  # an image's score and its vitals
_MIN_IMAGES = 5  # of a product
_LEARNED = 0.5  # an image that scores below this may be in the memories
_LARGE_RISE = 1.25


def recalibrate(
    folder: Path, images: Sequence[Path], backend: str, false_reject: float | None, settings: dict[str, Any]
) -> list[str]:
    """Set each product's limit from its good images, store `settings`, and return what changed."""
    Bundle.open(folder)
    with lock(folder):
        bundle = Bundle.open(folder)
        state, probes, products = bundle.state(), bundle.probes(), list(bundle.manifest.products)
        factors, changes = np.ones(len(products), np.float32), []
        measurements = _measure(folder, images, backend) if images else {}
        for index, product in enumerate(products):
            if len(found := measurements.get(product.name, ())) < _MIN_IMAGES:
                changes += [f"{product.name}: unchanged, as {len(found)} images are too few."] * (len(found) > 0)
                continue
            rate = false_reject or product.false_reject
            scores = np.array([score for score, _ in found])
            factors[index] = upper_limit(scores, rate)
            _check_factor(product.name, float(factors[index]))
            normal = baseline((measured for _, measured in found), scores / factors[index])
            products[index] = product.model_copy(
                update={"calibration_images": len(found), "false_reject": rate, "baseline": normal}
            )
            changes.append(
                f"{product.name}: the limit is {factors[index]:.2f} times what it was. {support(len(found), rate)}"
            )
        if images and (factors == 1).all() and products == list(bundle.manifest.products):
            raise NcedgeError(f"nothing was changed: a limit needs {_MIN_IMAGES} usable images of one product")

        state["calibration.limit"] = state["calibration.limit"] * factors
        for name in probes.keys() & {"score", "map", "filtered_map"}:  # the outputs in units of the limit
            probes[name] = np.ascontiguousarray((probes[name].T / factors[probes["product"]]).T)
        with drafting(folder) as draft:
            draft.parts = dict(bundle.manifest.parts)
            for role, arrays in (("state", state), ("probes", probes)):
                with draft.part(role, ".safetensors") as path:
                    path.write_bytes(save(arrays))
            draft.commit(
                bundle.manifest.model_copy(update=settings | {"parts": draft.parts, "products": tuple(products)})
            )
        if images and (folder / "triton").exists():
            changes.append("The Triton repository keeps the limits that it was exported with.")
    return changes


def _measure(folder: Path, images: Sequence[Path], backend: str) -> dict[str, list[_Measurement]]:
    """Each product's images, without those that look defective."""
    found: dict[str, dict[Path, _Measurement]] = {}
    with Inspector(folder, backend) as inspector:
        for path in progress(images, "Calibrating"):
            result = inspector.inspect(path)
            if result.product is None or result.score is None or result._frame is None:
                log.warning("Left out %s: %s", path, result.reason)
            else:
                found.setdefault(result.product, {})[path] = (result.score, vitals(result._frame))
    for measured in found.values():
        odd = suspects(np.array([[score] for score, _ in measured.values()]), np.array([1e-3]))
        for path in list(compress(measured, odd)):
            log.warning("Left out %s: it scores %.2f and looks defective", path, measured.pop(path)[0])
    return {name: [*measured.values()] for name, measured in found.items()}


def _check_factor(product: str, factor: float) -> None:
    if factor < 0.01:
        raise NcedgeError(f"the images of {product} score nothing, so they are its training images; take new ones")
    if factor < _LEARNED:
        log.warning("The limit of %s fell by more than half. Training images score too low to calibrate on.", product)
    if factor > _LARGE_RISE:
        log.warning(
            "The limit of %s rose, so small defects may now pass. `ncedge update` would learn the change.", product
        )
