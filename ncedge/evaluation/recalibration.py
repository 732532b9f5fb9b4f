"""Changing a bundle's limits on the station. Its graphs and engines stay as they are."""

import logging
from collections.abc import Sequence
from contextlib import closing
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.calibration.limits import support, suspects, upper_limit
from ncedge.errors import NcedgeError
from ncedge.evaluation.stored_limits import NewLimit, store_limits
from ncedge.formats.storage import lock
from ncedge.imaging.vitals import baseline, vitals
from ncedge.progress import progress
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline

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
        bundle, changes, limits = Bundle.open(folder), [], {}
        measurements = _measure(folder, images, backend) if images else {}
        for product in bundle.manifest.products:
            if len(found := measurements.get(product.name, ())) < _MIN_IMAGES:
                changes += [f"{product.name}: unchanged, as {len(found)} images are too few."] * (len(found) > 0)
                continue
            rate = false_reject or product.false_reject
            scores = np.array([score for score, _ in found])
            _check_factor(product.name, factor := upper_limit(scores, rate))
            normal = baseline((measured for _, measured in found), scores / factor)
            summary = {
                "calibration_images": len(found),
                "false_reject": rate,
                "baseline": normal,
                "limit_set_by_hand": False,
            }
            limits[product.name] = NewLimit(factor, product.model_copy(update=summary))
            changes.append(f"{product.name}: the limit is {factor:.2f} times what it was. {support(len(found), rate)}")
        if images and not limits:
            raise NcedgeError(f"nothing was changed: a limit needs {_MIN_IMAGES} usable images of one product")
        store_limits(bundle, limits, settings)
        if limits and (folder / "triton").exists():
            changes.append("The Triton repository keeps the limits that it was exported with.")
    return changes


def _measure(folder: Path, images: Sequence[Path], backend: str) -> dict[str, list[_Measurement]]:
    """Each product's images, without those that look defective."""
    found: dict[str, dict[Path, _Measurement]] = {}
    with closing(Pipeline(folder, backend)) as pipeline:
        for path in progress(images, "Calibrating"):
            result = (inspection := pipeline.inspect(path)).result
            if result.product is None or result.score is None or inspection.frame is None:
                log.warning("Left out %s: %s", path, result.reason)
            else:
                found.setdefault(result.product, {})[path] = (result.score, vitals(inspection.frame))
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
