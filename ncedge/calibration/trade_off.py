"""False rejects against escapes at each limit, and the limit to recommend."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.progress import progress
from ncedge.runtime.deciding import Rules, decide
from ncedge.runtime.learned import learned_among
from ncedge.runtime.pipeline import Pipeline

log = logging.getLogger(__name__)

_RATES = (0.2, 0.1, 0.05, 0.02, 0.01, 0)  # of false rejects, whose limits are shown
_LEAST_ALLOWANCE = 0.05  # of false rejects that a recommendation may cost, unless the user names a rate
_REACH = 1.5  # the furthest that a recommendation moves beyond the scores on one side of it


@dataclass(frozen=True)
class TradeOff:
    """Scores with the trained limit at 1. A part that is rejected at any limit has an infinite one."""

    good: np.ndarray
    defective: np.ndarray
    allowance: float  # the share of false rejects that a recommendation may cost
    today: float = 1.0  # the present limit

    def mistakes(self, limit: float) -> tuple[int, int]:
        """False rejects and escapes."""
        return int((self.good > limit).sum()), int((self.defective <= limit).sum())

    def recommended(self) -> float:
        """Of the limits within the allowance, the one with the fewest escapes and then the fewest false rejects."""
        scores = np.unique(np.r_[self.good, self.defective, self.today])
        scores = scores[np.isfinite(scores)]
        above = np.minimum(np.r_[scores[1:], np.inf], scores * _REACH)
        limits = [self.today, *np.sqrt(scores * above).round(3).tolist()]  # the middle of each gap; today's wins a tie

        def cost(limit: float) -> tuple[float, int, int]:
            false_rejects, escapes = self.mistakes(limit)
            return max(0, false_rejects - self.allowance * len(self.good)), escapes, false_rejects

        return min(limits, key=cost)

    def limits(self) -> list[float]:
        """Those worth showing: today's, the recommended one, the highest without escapes, and some rates'."""
        rates = [
            math.ceil(1000 * np.quantile(self.good, 1 - rate, method="higher").clip(max=1e6)) / 1000 for rate in _RATES
        ]
        no_escapes = math.floor(1000 * self.defective.min().clip(max=1e6) - 1e-6) / 1000
        return sorted(limit for limit in {self.today, self.recommended(), no_escapes, *rates} if 0.01 <= limit <= 100)


def measure_trade_off(
    folder: Path, good: Sequence[Path], defective: Sequence[Path], backend: str, false_reject: float | None
) -> TradeOff:
    """With no good images, those that the limits of the defects' products rest on stand in."""
    with closing(Pipeline(folder, backend)) as pipeline:
        bad = _scores(pipeline, defective, defective=True)
        products = [product for product in pipeline.bundle.manifest.products if product.name in bad]
        stored = {each.name: [score * each.limit_factor for score in each.good_scores] for each in products}
        scores = _scores(pipeline, good, defective=False) if good else stored
    if not bad:
        raise NcedgeError("none of the defects could be judged")
    if not any(scores.values()):
        raise NcedgeError("there are no scores of good parts to compare with; give good images too")
    allowance = false_reject or max(_LEAST_ALLOWANCE, *(product.false_reject for product in products))
    today = max(product.limit_factor for product in products)
    return TradeOff(np.concatenate([*scores.values()]), np.concatenate([*bad.values()]), allowance, today)


def _scores(pipeline: Pipeline, paths: Sequence[Path], defective: bool) -> dict[str, list[float]]:
    """By the nearest product."""
    scores, learned = defaultdict(list), learned_among(pipeline.bundle, paths, defective)
    for path in progress([path for path in paths if path not in learned], "Scoring"):
        inspection = pipeline.inspect(path)
        if not (findings := inspection.findings):
            log.warning("Left out %s: %s", path, inspection.result.reason)
            continue
        at_any_limit = decide(replace(findings.evidence(Rules()), score=0), Rules()) == "reject"
        scores[findings.product.name].append(
            math.inf if at_any_limit else findings.score * findings.product.limit_factor
        )
    return scores
