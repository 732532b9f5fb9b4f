"""Saying why a part got its verdict, and where. Nothing here can change a verdict."""

from collections.abc import Sequence
from dataclasses import replace

from ncedge.formats.bundle import Axis
from ncedge.locating.faults import MISPLACED
from ncedge.runtime.deciding import Rules, decide
from ncedge.runtime.findings import BranchScore, Findings
from ncedge.runtime.regions import find_regions
from ncedge.runtime.result import Region, Result, Verdict


def explain(findings: Findings, verdict: Verdict, rules: Rules, source: str | None) -> Result:
    """How the part lies is said first, and then anything that the graph found."""
    if verdict == "error" or not findings.misplaced:
        return _explain(findings, verdict, rules, source)
    left, top, _, _ = findings.anomaly.viewport
    boxes = [fault.box for fault in findings.misplaced if fault.box]
    regions = tuple(Region((left + x, top + y, w, h), w * h, MISPLACED) for x, y, w, h in boxes)
    if findings.empty:
        return replace(_explain(findings, verdict, rules, source), regions=regions)
    rest = replace(findings, misplaced=())
    result = _explain(rest, own := decide(rest.evidence(rules), rules), rules, source)
    result = replace(result, score=max(findings.score, MISPLACED))
    reasons = dict.fromkeys(fault.reason for fault in findings.misplaced)
    if findings.unknown and not findings.familiar:
        return replace(result, regions=regions)
    if own == "pass" or (findings.anomaly.window is not None and any(fault.is_lost for fault in findings.misplaced)):
        return replace(result, verdict=verdict, axis="logical", reason="; ".join(reasons), regions=regions)
    return replace(
        result, verdict=verdict, reason="; ".join([*reasons, result.reason]), regions=result.regions + regions
    )


def _explain(findings: Findings, verdict: Verdict, rules: Rules, source: str | None) -> Result:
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
    if findings.unknown and (findings.fault or not findings.familiar):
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
    defect = None if miscounts else findings.defect  # a count says better what is wrong
    reason = miscounts or _locate(defect or _finding(axis, findings), large)
    return replace(result, axis=axis, reason=reason, defect=defect, regions=large)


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
