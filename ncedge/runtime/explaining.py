"""Saying why a part got its verdict, and where. Nothing here can change a verdict."""

from collections.abc import Sequence
from dataclasses import replace

from ncedge.formats.bundle import Axis
from ncedge.runtime.deciding import Rules
from ncedge.runtime.findings import BranchScore, Findings
from ncedge.runtime.regions import find_regions
from ncedge.runtime.result import Region, Result, Verdict


def explain(findings: Findings, verdict: Verdict, rules: Rules, source: str | None) -> Result:
    if verdict == "error":
        return Result(source=source, verdict=verdict, reason=findings.fault)
    result = Result(
        source=source,
        verdict=verdict,
        score=findings.score,
        branches={branch.info.name: branch.score for branch in findings.branches},
        reason="within the limit",
        _map=findings.anomaly,
    )
    if findings.empty and not findings.fault:
        return replace(result, reason="no part: the frame shows only the background")
    if findings.unknown:
        reasons = f"unknown product: the nearest is {findings.product.name}", findings.fault
        return replace(result, reason="; ".join(filter(None, reasons)))
    result = replace(
        result,
        product=findings.product.name,
        counts={count.name: {"observed": count.observed, "expected": count.expected} for count in findings.counts},
        instances={count.name: count.boxes for count in findings.counts},
    )
    if verdict == "pass":
        excused = findings.score > rules.threshold
        return replace(result, reason=f"no region reaches {rules.min_region} pixels") if excused else result
    miscounts = _miscounts(findings)
    axis = "logical" if miscounts else axis_of(findings.branches)
    regions = tuple(find_regions(findings.anomaly, rules.threshold))
    large = tuple(region for region in regions if region.area >= rules.min_region) or regions[:1]
    return replace(result, axis=axis, reason=miscounts or _locate(_finding(axis, findings), large), regions=large)


def _miscounts(findings: Findings) -> str:
    """The counts that are off and that matter, the weightiest first (calibrated fusion, 3.6)."""
    alarmed = any(branch.info.counts and branch.score > 1 for branch in findings.branches)
    return "; ".join(
        f"{count.name}: {count.observed}, expected {count.expected}"
        for count in sorted(findings.counts, key=lambda count: -count.deviation)
        if count.observed != count.expected and (alarmed or count.veto)
    )


def axis_of(branches: Sequence[BranchScore]) -> Axis:
    """The axis whose branches exceed their normal range by the most (calibrated fusion, 3.6)."""
    damaged = any(branch.info.axis == "structural" and branch.weighted > 1 for branch in branches)

    def strength(axis: Axis) -> tuple[float, float]:
        members = [branch for branch in branches if branch.info.axis == axis]
        excess = sum(max(branch.weighted - 1, 0) for branch in members if not (damaged and branch.info.echoes))
        return excess, max(branch.weighted for branch in members)

    return max(dict.fromkeys(branch.info.axis for branch in branches), key=strength)


def _finding(axis: Axis, findings: Findings) -> str:
    leader = max(findings.branches, key=lambda branch: branch.weighted)
    return leader.info.finds or ("unusual surface or shape" if axis == "structural" else "unusual composition")


def _locate(what: str, regions: tuple[Region, ...]) -> str:
    if not regions:
        return what
    others = f" and {len(regions) - 1} more" if regions[1:] else ""
    return "{} at {},{} ({}×{}){}".format(what, *regions[0].box, others)
