"""An image's verdict at every limit that the report offers, by the station's own rule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

from ncedge.runtime.deciding import Rules, decide
from ncedge.runtime.findings import Findings
from ncedge.runtime.pieces import SEVERITY
from ncedge.runtime.result import Verdict

# Limits are counted in thousandths of the trained one, over the range that `calibrate --limit` takes.
UNIT, LOWEST, HIGHEST = 1000, 10, 100_000

Steps = list[tuple[int, Verdict]]  # each verdict holds from its limit up to the next


def verdict_at(findings: Findings, rules: Rules, limit: float) -> Verdict:
    """The verdict after `calibrate --limit`, which puts the limit at that multiple of the trained one."""
    rise = limit / findings.product.limit_factor
    rescaled = replace(findings, score=findings.score / rise, limit=findings.limit * rise)
    if rules.min_region:  # no other rule reads the map
        rescaled = replace(rescaled, unfiltered=replace(findings.unfiltered, values=findings.unfiltered.values / rise))
    return decide(rescaled.evidence(rules), rules)


def worst_steps(pieces: Sequence[Steps]) -> Steps:
    """A frame's, which has the worst verdict of its pieces."""
    merged: Steps = []
    for limit in sorted({start for steps in pieces for start, _ in steps}):
        each = (next(verdict for start, verdict in reversed(steps) if start <= limit) for steps in pieces)
        if (worst := max(each, key=SEVERITY.index)) != (merged and merged[-1][1]):
            merged.append((limit, worst))
    return merged


def verdict_steps(findings: Findings, rules: Rules) -> Steps:
    """A higher limit gives a milder verdict, except where it passes the peak of a speck that excused the score.

    So the search starts on both sides of each score and peak, and bisects between those places.
    """

    @cache
    def verdict(limit: int) -> Verdict:
        return verdict_at(findings, rules, limit / UNIT)

    def changes(low: int, high: int) -> Iterator[int]:
        if verdict(low) == verdict(high):
            return
        if high == low + 1:
            yield high
            return
        yield from changes(low, middle := (low + high) // 2)
        yield from changes(middle, high)

    levels = [
        findings.product.limit_factor * each for each in (findings.score, float(findings.unfiltered.values.max()))
    ]
    turns = {
        math.floor(UNIT * level / bar) + side for level in levels for bar in (1, rules.threshold) for side in (0, 1)
    }
    places = sorted({LOWEST, UNIT, HIGHEST} | {turn for turn in turns if LOWEST < turn < HIGHEST})
    starts = [LOWEST, *(limit for low, high in pairwise(places) for limit in changes(low, high))]
    return [(limit, verdict(limit)) for limit in starts]
