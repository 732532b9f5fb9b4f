"""One result for a frame, from the findings in each of its views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ncedge.imaging.preprocessing import View
from ncedge.locating.faults import faults_of_frame, is_found
from ncedge.locating.finder import Finder
from ncedge.runtime.deciding import Rules, decide
from ncedge.runtime.explaining import explain
from ncedge.runtime.findings import Findings
from ncedge.runtime.result import Piece, Result

SEVERITY = ("pass", "review", "reject", "error")


@dataclass(frozen=True)
class Judged:
    result: Result
    findings: Findings  # of the worst view, with all that is misplaced in the frame
    frame: np.ndarray  # and its input
    borders: tuple[np.ndarray, ...] = ()  # (N, 2) points around each piece that was cut out
    views: tuple[Findings, ...] = ()  # of each piece


def judge(views: Sequence[View], found: Sequence[Findings], rules: Rules, source: str | None) -> Judged:
    """The worst piece speaks for the frame, together with what is wrong between the pieces."""

    def result_of(findings: Findings) -> Result:
        return explain(findings, decide(findings.evidence(rules), rules), rules, source)

    results = [*map(result_of, found)]
    worst = max(range(len(found)), key=lambda index: (SEVERITY.index(results[index].verdict), found[index].score))
    findings, result, frame = found[worst], results[worst], views[worst].frame
    locator, scene = findings.anomaly.geometry.locator, views[0].scene
    if not locator or not scene or result.verdict == "error":
        return Judged(result, findings, frame)

    corner, pieces, borders = np.array(findings.anomaly.viewport[:2]), [], []
    for piece, own in zip(scene.pieces, results, strict=True):
        if locator.aligned and is_found(piece, locator):
            x, y = np.round(corner + np.array([piece.pose.x, piece.pose.y]), 1).tolist()
            said = {name: getattr(own, name) for name in ("verdict", "score", "reason", "regions")}
            pieces.append(Piece(x=x, y=y, angle=round(piece.angle, 2), scale=round(piece.pose.scale, 3), **said))
            borders.append(corner + Finder(locator).border(piece.pose, scene.size))

    between = tuple(faults_of_frame(scene, locator))
    bad = [piece for piece in pieces if piece.verdict != "pass"] if locator.several else []
    if between:  # a piece's own fault is then said of that piece
        result = result_of(replace(findings, misplaced=between + findings.misplaced * (not bad)))
    if bad:
        first = pieces[worst]
        of_pieces = f"{len(bad)} of {len(pieces)} pieces; at {first.x:.0f},{first.y:.0f}: {first.reason}"
        result = replace(result, reason="; ".join([*dict.fromkeys(fault.reason for fault in between), of_pieces]))
    regions = tuple(dict.fromkeys([*result.regions, *(region for piece in pieces for region in piece.regions)]))
    anomaly = replace(findings.anomaly, others=tuple(each.anomaly for each in found if each is not findings))
    score = max(each.score or 0 for each in (result, *results))
    result = replace(result, score=score, regions=regions, pieces=tuple(pieces), _map=anomaly)
    misplaced = (*between, *(fault for each in found for fault in each.misplaced))
    return Judged(result, replace(findings, anomaly=anomaly, misplaced=misplaced), frame, tuple(borders), tuple(found))
