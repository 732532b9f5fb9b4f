"""Setting a bundle's limits from a station's own good images."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.calibration.limits import MIN_PARTS, promise, supported_rate, upper_limit
from ncedge.calibration.stored_limits import at_factor, signed, store_limits
from ncedge.errors import NcedgeError, name_some
from ncedge.formats.products import Product, rounded_scores
from ncedge.formats.storage import lock
from ncedge.imaging.fingerprints import SIZE, fingerprint, is_copy
from ncedge.imaging.vitals import Vitals, baseline, vitals
from ncedge.progress import progress
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.learned import learned_among
from ncedge.runtime.oddness import FENCE, Oddness, is_group
from ncedge.runtime.pipeline import Pipeline

log = logging.getLogger(__name__)

_LARGE_RISE = 1.25  # times the trained limit


@dataclass(frozen=True)
class _Measured:
    path: Path
    oddness: Oddness
    vitals: Vitals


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
        bundle, changes, moved = Bundle.open(folder), [], {}
        learned = learned_among(bundle, images)
        measured = _measure(folder, [path for path in images if path not in learned], backend) if images else {}
        for product in bundle.manifest.products:
            found = measured.get(product.name, [])
            if len(kept := found if insist else _without_defects(found, product)) < MIN_PARTS:
                changes += [f"{product.name}: unchanged, as {len(kept)} images are too few."] * bool(found)
                continue
            moved[product.name] = new = _with_new_limit(product, kept, false_reject or product.false_reject)
            expected = promise(len(kept), new.false_reject)
            changes.append(f"{new.name}: the limit is {new.limit_factor:.2f} times the trained one. {expected}")
        if images and not moved:
            raise NcedgeError(
                f"nothing was changed: a limit needs {MIN_PARTS} different good parts that the model has not learned"
            )
        store_limits(bundle, moved, settings)
    return changes


def _measure(folder: Path, images: Sequence[Path], backend: str) -> dict[str, list[_Measured]]:
    """By product. Near-copies count once."""
    found, marks = defaultdict(list), np.zeros((len(images), SIZE), np.uint8)
    with closing(Pipeline(folder, backend)) as pipeline:
        for index, path in enumerate(progress(images, "Calibrating")):
            inspection = pipeline.inspect(path)
            result, findings, frame = inspection.result, inspection.findings, inspection.frame
            if result.product is None or findings is None or frame is None:
                log.warning("Left out %s: %s", path, result.reason)
                continue
            marks[index] = fingerprint(frame, findings.anomaly.window)
            if not is_copy(marks[index], marks[:index]):
                oddness = Oddness.of(findings.score, findings.unfiltered.values, frame, findings.product.presence)
                found[result.product].append(_Measured(path, oddness, vitals(frame)))
    return found


def _without_defects(found: list[_Measured], product: Product) -> list[_Measured]:
    """A new camera lifts every image's level, and the fence rises with it."""
    usual = product.level and product.level / product.limit_factor
    rise = max(1, float(np.median([each.oddness.level for each in found])) / usual) if usual and found else 1
    unit = rise / product.limit_factor  # the trained limit, risen
    spots = {
        each.path: each.oddness.score / unit
        for each in found
        if each.oddness.is_spot(usual and usual * rise, FENCE * unit)
    }
    if is_group(spots.values(), len(found)):
        raise NcedgeError(
            f"nothing was changed: {len(spots)} of {len(found)} images look defective, and a limit set on them would "
            f"pass such parts: {name_some([*spots])}. If they are good parts, add --force"
        )
    for path in spots:
        log.warning("Left out %s: it looks defective. If it is a good part, --force keeps it", path)
    return [each for each in found if each.path not in spots]


def _with_new_limit(product: Product, found: list[_Measured], rate: float) -> Product:
    scores = np.array([each.oddness.score for each in found])
    factor = product.limit_factor * (step := upper_limit(scores, rate))
    if factor < 0.01:
        raise NcedgeError(f"the images of {product.name} score nothing, so they are its training images; take new ones")
    if factor > _LARGE_RISE:
        log.warning(
            "The limit of %s is high, so small defects may pass. If parts or camera changed, train again", product.name
        )
    how = f"from {len(found)} good images, for {100 * supported_rate(len(found), rate):.3g}% false rejects"
    return at_factor(
        product,
        factor,
        limit_origin=signed(how),
        limit_set_by_hand=False,
        calibration_images=len(found),
        false_reject=rate,
        baseline=baseline((each.vitals for each in found), scores / step),
        good_scores=rounded_scores(scores / step),
    )
