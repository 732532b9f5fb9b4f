"""Setting a bundle's limits from a station's own good images."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.calibration.limits import images_needed, support, suspects, upper_limit
from ncedge.errors import NcedgeError, name_some
from ncedge.evaluation.stored_limits import NewLimit, store_limits
from ncedge.formats.products import Product, rounded_scores
from ncedge.formats.storage import lock
from ncedge.imaging.vitals import baseline, vitals
from ncedge.progress import progress
from ncedge.runtime.bundle import Bundle, Recipe
from ncedge.runtime.pipeline import Pipeline

log = logging.getLogger(__name__)

_MIN_IMAGES = 5  # of a product
_LEARNED = 0.5  # an image that scores below this may be in the memories
_LARGE_RISE = 1.25
_QUIET = 0.25  # the quantile of a map that shows how odd the whole frame is, away from any defect
_UNSEEN = 1.3  # times the probes' level, at most, for frames that were not learned as they were
_SLACK, _DRIFT_SLACK = 1.1, 1.8  # times the score that this explains; more where exposure or focus has changed
_RARE = 0.05


@dataclass(frozen=True)
class _Measured:
    path: Path
    score: float
    level: float  # of the quiet part of its map
    vitals: tuple[float, float]


def recalibrate(
    folder: Path,
    images: Sequence[Path],
    backend: str,
    false_reject: float | None,
    settings: dict[str, Any],
    insist: bool = False,
) -> list[str]:
    """Set each product's limit from its good images, store `settings`, and return what changed.

    Images that look defective are refused or left out, unless the user chooses to `insist`.
    """
    Bundle.open(folder)
    with lock(folder):
        bundle, changes, limits = Bundle.open(folder), [], {}
        measured = _measure(folder, images, backend) if images else {}
        for recipe in bundle.recipes:
            for index, product in enumerate(recipe.info.products):
                if len(found := measured.get(product.name, [])) < _MIN_IMAGES:
                    changes += [f"{product.name}: unchanged, as {len(found)} images are too few."] * bool(found)
                    continue
                kept = found if insist else _without_defects(found, product, _usual_level(recipe, index))
                limits[product.name] = limit = _new_limit(product, kept, false_reject, complete=kept == found)
                promise = support(len(kept), limit.product.false_reject)
                changes.append(f"{product.name}: the limit is {limit.factor:.2f} times what it was. {promise}")
        if images and not limits:
            raise NcedgeError(f"nothing was changed: a limit needs {_MIN_IMAGES} usable images of one product")
        store_limits(bundle, limits, settings)
        if limits and (folder / "triton").exists():
            changes.append("The Triton repository keeps the limits that it was exported with.")
    return changes


def _measure(folder: Path, images: Sequence[Path], backend: str) -> dict[str, list[_Measured]]:
    found = defaultdict(list)
    with closing(Pipeline(folder, backend)) as pipeline:
        for path in progress(images, "Calibrating"):
            inspection = pipeline.inspect(path)
            result, findings = inspection.result, inspection.findings
            if result.product is None or findings is None or inspection.frame is None:
                log.warning("Left out %s: %s", path, result.reason)
                continue
            level = float(np.quantile(findings.unfiltered.values, _QUIET))
            found[result.product].append(_Measured(path, findings.score, level, vitals(inspection.frame)))
    return found


def _usual_level(recipe: Recipe, product: int) -> float:
    probes = recipe.probes()
    maps = probes["map"][probes["product"] == product]
    return max(1e-6, min((float(np.quantile(each, _QUIET)) for each in maps), default=math.inf))


def _without_defects(found: list[_Measured], product: Product, usual_level: float) -> list[_Measured]:
    """A new camera lifts a whole map, while a defect lifts a part of it. Refuse more than a rare defect."""
    exposure, focus = np.median([each.vitals for each in found], axis=0)
    normal = product.baseline
    drifted = not (normal.exposure[0] <= exposure <= normal.exposure[1] and normal.focus[0] <= focus <= normal.focus[1])
    usual_score, slack = 2 * normal.score[1] - 1, _DRIFT_SLACK if drifted else _SLACK
    odd = [each for each in found if each.score > slack * max(1, usual_score * each.level / (_UNSEEN * usual_level))]
    _refuse_folders(found, odd)
    if len(odd) > max(1, _RARE * len(found)):
        raise NcedgeError(
            f"nothing was changed: {len(odd)} of {len(found)} images look defective, and a limit set on them would "
            f"pass such parts: {name_some([each.path for each in odd])}. If they are good parts, add --force"
        )
    far = suspects(np.array([[each.score] for each in found]), np.array([1e-3]))
    dropped = [each for each in compress(found, far) if each.score > _LARGE_RISE]
    for each in dropped:
        log.warning(
            "Left out %s: it scores %.2f and looks defective. If it is a good part, others like it will be rejected "
            "beyond the rate that you asked for; --force keeps it.",
            each.path,
            each.score,
        )
    return [each for each in found if each not in dropped]


def _refuse_folders(found: list[_Measured], odd: list[_Measured]) -> None:
    """Name a folder whose images mostly look defective, however few they are beside the others."""
    sizes = Counter(each.path.parent for each in found)
    for folder, count in Counter(each.path.parent for each in odd).most_common():
        if len(sizes) > 1 and count >= max(2, sizes[folder] / 3):
            raise NcedgeError(
                f"nothing was changed: {count} of the {sizes[folder]} images in {folder} look defective, and a limit "
                "set on them would pass such parts. Name only the folders of good parts. If these are good, add --force"
            )


def _new_limit(product: Product, found: list[_Measured], false_reject: float | None, complete: bool) -> NewLimit:
    rate, scores = false_reject or product.false_reject, np.array([each.score for each in found])
    _check_factor(product.name, factor := upper_limit(scores, rate))
    thin = not complete or len(found) < images_needed(rate)[0]
    if factor < 1 and rate < product.false_reject and thin and not product.limit_set_by_hand:
        log.warning(
            "The limit of %s stays: these images are too few to show that a lower one rejects fewer good parts.",
            product.name,
        )
        factor = 1
    summary = {
        "calibration_images": len(found),
        "false_reject": rate,
        "baseline": baseline((each.vitals for each in found), scores / factor),
        "good_scores": rounded_scores(scores / factor),
        "limit_set_by_hand": False,
    }
    return NewLimit(factor, product.model_copy(update=summary))


def _check_factor(product: str, factor: float) -> None:
    if factor < 0.01:
        raise NcedgeError(f"the images of {product} score nothing, so they are its training images; take new ones")
    if factor < _LEARNED:
        log.warning("The limit of %s fell by more than half. Training images score too low to calibrate on.", product)
    if factor > _LARGE_RISE:
        log.warning(
            "The limit of %s rose, so small defects may now pass. If the parts or the camera changed, train again.",
            product,
        )
