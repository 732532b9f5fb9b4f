"""The rule that gives a verdict. More evidence of a defect never turns a reject into a pass."""

import math
from dataclasses import dataclass

from ncedge.runtime.result import Region, Verdict


@dataclass(frozen=True)
class Rules:
    review: float | None = None  # scores from here to 1 get the verdict `review`
    min_region: int = 0  # source pixels; smaller regions are specks

    @property
    def threshold(self) -> float:
        """The highest score that passes."""
        return self.review or 1.0


@dataclass(frozen=True)
class Evidence:
    """What is known against a part. Scores have the limit at 1."""

    score: float
    score_off_map: float = 0.0  # of the branches that no region can account for
    misassembled: bool = False  # a branch that sees only logical defects is above its normal range
    regions: tuple[Region, ...] = ()  # all that are above the rules' threshold
    miscounted: bool = False  # a thing of which good parts always hold the same number
    unknown: bool = False  # it is like no product that was learned
    empty: bool = False  # there is no part
    misplaced: bool = False  # the part, or what is around it, does not lie as in the good images
    faulty: bool = False  # the frame cannot be judged


def decide(evidence: Evidence, rules: Rules) -> Verdict:
    if evidence.unknown:
        return "reject"
    if evidence.faulty or not math.isfinite(evidence.score):
        return "error"
    if evidence.miscounted or evidence.empty or evidence.misplaced:
        return "reject"
    if evidence.score <= rules.threshold or _only_specks(evidence, rules):
        return "pass"
    return "reject" if evidence.score > 1 else "review"


def _only_specks(evidence: Evidence, rules: Rules) -> bool:
    """Whether regions under the minimum size account for the score, and nothing else is amiss."""
    crossed = 1.0 if evidence.score > 1 else rules.threshold
    return (
        any(region.peak > crossed for region in evidence.regions)
        and all(region.area < rules.min_region for region in evidence.regions)
        and evidence.score_off_map <= rules.threshold
        and not evidence.misassembled
    )
