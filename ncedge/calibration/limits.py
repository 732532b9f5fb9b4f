"""Normal-set calibration (calibrated fusion, 3.4), and the limit on the fused score."""

import math
from dataclasses import dataclass

import numpy as np

from ncedge.fusion import calibrated, p_norm
from ncedge.settings.config import Fusion

MIN_PARTS = 10  # of a product; fewer say too little of how it varies
_ANCHOR = 3  # a limit rests on at least this many of the highest scores
_MISTAKEN = 0.4  # of the false-reject rate, at most, goes to the images that were set aside
_EXPONENTS = (0.1, 8.0)
_STEADY_EXPONENT = 2.0  # for a branch that good images leave at its floor, such as an exact count


@dataclass(frozen=True)
class Calibration:
    """One product's numbers. The exported graph applies them; here they only find the limit."""

    reference: np.ndarray  # (branches,)
    exponent: np.ndarray  # (branches,)
    weight: np.ndarray  # (branches,)
    limit: np.ndarray  # ()

    def score(self, raw: np.ndarray, p: float) -> np.ndarray:
        """(images,) fused scores with the limit at 1, from (images, branches) raw ones."""
        return p_norm(calibrated(raw, self.reference, self.exponent) * self.weight, p) / self.limit


def calibrate(
    raw: np.ndarray, floors: np.ndarray, weight: np.ndarray, fusion: Fusion, false_reject: float, set_aside: float = 0
) -> Calibration:
    """Calibrate on (images, branches) raw scores of good images that the branches have not seen.

    `floors` holds each branch's smallest meaningful score, for products that do not vary at all. The share
    of images that were `set_aside` may have been good parts, so it uses up some of the rate.
    """
    reference = np.maximum(np.quantile(raw, fusion.quantile, axis=0), floors)
    exponent = np.ones_like(reference)
    if fusion.median:  # give every branch's median, too, the same calibrated score
        spread = np.log(reference / np.maximum(np.median(raw, axis=0), floors))
        matched = np.clip(-math.log(fusion.median) / np.maximum(spread, 1e-6), *_EXPONENTS)
        exponent = np.where(np.median(raw, axis=0) > floors, matched, _STEADY_EXPONENT)
    fused = Calibration(reference, exponent, weight, np.array(1.0)).score(raw, fusion.p)
    lowest = np.max(weight * calibrated(floors, reference, exponent))
    limit = upper_limit(fused, false_reject - min(set_aside, _MISTAKEN * false_reject))
    return Calibration(reference, exponent, weight, np.array(max(limit, lowest)))


def upper_limit(scores: np.ndarray, rate: float) -> float:
    """The level that a further score from the same source exceeds with probability `rate`, or the nearest supported.

    The k-th largest of n scores is exceeded with probability k / (n + 1). Where that would be one of the two largest,
    a line from the median through the third largest stands in for it, so that no single image decides. The limit is
    never above the largest score.
    """
    logs, count = np.sort(np.log(np.maximum(scores, 1e-9)))[::-1], len(scores)
    rank = supported_rate(count, rate) * (count + 1)
    anchor = float(np.interp(max(rank, _ANCHOR) - 1, np.arange(count), logs))
    if rank < _ANCHOR < (middle := (count + 1) / 2):
        anchor += (anchor - np.median(logs)) * math.log(_ANCHOR / rank) / math.log(middle / _ANCHOR)
    return math.exp(min(anchor, logs[0]))


def supported_rate(images: int, rate: float) -> float:
    """So many images say nothing of a rate below that of the oddest among them."""
    return max(rate, 1 / (images + 1))


def promise(images: int, rate: float) -> str:
    """What to expect of a limit from this many images, in a sentence."""
    expected = supported_rate(images, rate)
    lower = rate if expected > rate else 0.01 if rate > 0.01 else rate / 10
    needed = math.ceil(1 / lower - 1 - 1e-9)
    advice = (
        f"{100 * lower:g}% needs at least {needed} images" if needed > images else "--false-reject sets another rate"
    )
    return f"Expect about {100 * expected:.2g}% of good parts to be rejected; {advice}."
