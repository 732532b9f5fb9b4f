"""Normal-set calibration (calibrated fusion, 3.4), and the limit on the fused score."""

import math
from dataclasses import dataclass, fields
from typing import Annotated

import numpy as np
from pydantic import Field

from ncedge.formats.storage import Schema

_EXPONENTS = (0.1, 8.0)
_STEADY_EXPONENT = 2.0  # for a branch that good images leave at its floor, such as an exact count
_FENCE = 8  # spreads above the median; 5.4 σ if the log scores are normal
_DOUBT = 5  # worth a person's look, but still part of the limit
# Spreads, as a mean over the branches, by the number of images. The spread of a handful is too uncertain to trust.
# Among a few dozen, one missed defect would set the limit by itself, so the fence is lowest there.
_AGREED = {5: 7, 15: 3.25, 30: 3.25, 100: 3.8}
_ALONE = 0.8  # of that fence, for an image that is twice as odd as any other
_ODD = 1  # spread; an image below the upper quartile is ordinary, however few are above it
_MIN_SPREAD = 0.02
_MAX_SUSPECTS = 0.05  # any more, and they are how this product varies


class Fusion(Schema):
    """The norm that fuses the branches, and the quantiles of good scores that put them on one scale."""

    p: float = Field(6, ge=1, le=32)
    quantile: float = Field(0.99, gt=0.5, le=1)
    median: Annotated[float, Field(gt=0, lt=1)] | None = None
    trim: bool = True  # the quantiles leave out the suspects, as the limit always does


@dataclass(frozen=True)
class Calibration:
    """One product's numbers. A branch's calibrated score is (raw / reference) ** exponent.

    The exported graph applies them. They are applied here only to find the limit.
    """

    reference: np.ndarray  # (branches,)
    exponent: np.ndarray  # (branches,)
    weight: np.ndarray  # (branches,)
    limit: np.ndarray  # ()

    def tensors(self) -> dict[str, np.ndarray]:
        return {f"calibration.{f.name}": np.asarray(getattr(self, f.name), np.float32) for f in fields(self)}

    def branches(self, raw: np.ndarray) -> np.ndarray:
        """Calibrated (..., branches) scores."""
        return (raw.astype(float) / self.reference) ** self.exponent

    def score(self, raw: np.ndarray, p: float) -> np.ndarray:
        """Fused (...) scores, with the limit at 1."""
        return np.linalg.norm(self.branches(raw) * self.weight, p, axis=-1) / self.limit


def calibrate(
    raw: np.ndarray, floors: np.ndarray, weight: np.ndarray, fusion: Fusion, false_reject: float
) -> Calibration:
    """Calibrate on (images, branches) raw scores of good images that the branches have not seen.

    `floors` holds each branch's smallest meaningful score, for products that do not vary at all.
    """
    trusted = raw[~suspects(raw, floors)]
    raw = trusted if fusion.trim else raw
    reference = np.maximum(np.quantile(raw, fusion.quantile, axis=0), floors)
    exponent = np.ones_like(reference)
    if fusion.median:  # give every branch's median, too, the same calibrated score
        spread = np.log(reference / np.maximum(np.median(raw, axis=0), floors))
        matched = np.clip(-math.log(fusion.median) / np.maximum(spread, 1e-6), *_EXPONENTS)
        exponent = np.where(np.median(raw, axis=0) > floors, matched, _STEADY_EXPONENT)
    fused = Calibration(reference, exponent, weight, np.array(1.0)).score(trusted, fusion.p)
    lowest = np.max(weight * (floors / reference) ** exponent)
    return Calibration(reference, exponent, weight, np.array(max(upper_limit(fused, false_reject), lowest)))


def upper_limit(scores: np.ndarray, rate: float) -> float:
    """The level that a further score from the same source exceeds with probability `rate`.

    The k-th largest of n scores is exceeded with probability k / (n + 1). Where even the largest
    is exceeded too often, the limit continues along an exponential tail fitted to the top quarter.
    """
    descending = np.sort(scores)[::-1]
    rank = rate * (len(scores) + 1)
    if rank >= 1:
        return float(np.interp(rank - 1, np.arange(len(scores)), descending))
    tail = descending[: max(2, len(scores) // 4 + 1)]
    scale = np.sum(tail - tail[-1]) / max(1, len(tail) - 1)
    return float(descending[0] - scale * math.log(rank))


def suspects(raw: np.ndarray, floors: np.ndarray, fence: float = _FENCE) -> np.ndarray:
    """(images,) bool: those so far above the rest that they would drag the limit past real defects."""
    logs = np.log(np.maximum(raw, floors))
    median, upper = np.quantile(logs, [0.5, 0.75], axis=0)
    beyond = (logs - median) > fence * np.maximum(upper - median, _MIN_SPREAD)
    rare = beyond.sum(axis=0) <= max(1, _MAX_SUSPECTS * len(raw))
    found = (beyond & rare).any(axis=1)
    return found if found.sum() < len(raw) / 2 else np.zeros_like(found)


def defective(raw: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(images,) bool: the suspects, and those that the branches agree on, though none is sure alone."""
    oddness, fence = _oddness(raw, floors), np.interp(len(raw), list(_AGREED), list(_AGREED.values()))
    alone = oddness > 2 * np.sort(oddness)[-2:][0]
    return suspects(raw, floors) | (oddness > np.where(alone, _ALONE * fence, fence))


def oddest_tenth(raw: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(images,) bool: where the defects are likely to be that are too faint to tell from good images."""
    oddness = _oddness(raw, floors)
    return oddness > max(_ODD, np.sort(oddness)[-1 - len(raw) // 10])


def _oddness(raw: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(images,) spreads above the median, as a mean over the branches that vary."""
    logs = np.log(np.maximum(raw, floors))
    lower, median, upper = np.quantile(logs, [0.25, 0.5, 0.75], axis=0)
    spreads = (logs - median) / np.maximum(np.maximum(upper - median, (upper - lower) / 2), _MIN_SPREAD)
    varying = (upper > lower) & (median > np.log(floors))
    return spreads[:, varying].sum(1) / max(1, varying.sum())


def doubtful(raw: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(images,) bool: the suspects, and those that are not far from being one."""
    return suspects(raw, floors) | suspects(raw, floors, _DOUBT)


def images_needed(rate: float) -> tuple[int, int]:
    """Good images for a limit that meets `rate` on average, and for one that does with 95% confidence."""
    return math.ceil(1 / rate - 1 - 1e-9), math.ceil(math.log(0.05) / math.log(1 - rate))


def support(images: int, rate: float) -> str:
    """What this many calibration images can promise, in a sentence."""
    on_average, confident = images_needed(rate)
    asked = f"{100 * rate:g}% false rejects"
    if images >= confident:
        return f"{images} images support {asked}."
    needs = f"{asked} need {on_average} images, and {confident} for 95% confidence."
    if images >= on_average:
        return f"{images} images support the limit on average: {needs}"
    return f"{images} images support {1 / (images + 1):.1%} at best, so the limit is extrapolated: {needs}"
