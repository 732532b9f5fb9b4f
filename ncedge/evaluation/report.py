"""The sign-off report: one HTML file that needs nothing else."""

import base64
import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ncedge import __version__
from ncedge.calibration.confidence import rate_bounds
from ncedge.datasets.layouts import Sample
from ncedge.display import SCRIPTS, STYLES
from ncedge.evaluation.accuracy import Evaluation
from ncedge.evaluation.report_limits import HIGHEST, LOWEST, UNIT, verdict_steps, worst_steps
from ncedge.evaluation.report_pictures import HEAT_RANGE, Subject, draw_pictures, pack_heat
from ncedge.formats.storage import digest, json_digest, write_whole
from ncedge.imaging.overlays import NEAR_PEAK
from ncedge.runtime.deciding import Rules
from ncedge.runtime.pipeline import Inspection, Pipeline
from ncedge.runtime.regions import find_regions
from ncedge.runtime.result import Result

_PAGE = Path(__file__).with_name("report_page")
# Joined into one, in this order, so that the report stays one file.
_SCRIPTS = (
    SCRIPTS / "dom.js",
    SCRIPTS / "scores.js",
    *(_PAGE / f"{name}.js" for name in ("figures", "chart", "pictures", "main")),
)
_CLOSE_CALLS = 100  # the images nearest to the limit, which are the next to become mistakes
_MISTAKE_WEIGHT, _CLOSE_WEIGHT = 12, 4  # claims on the pictures' budget; any other image has 1


class SignOff:
    """Watches an evaluation, and then writes its report."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._facts: list[dict[str, Any]] = []  # what the page needs to judge and mark an image at any limit
        self._heat: list[bytes | None] = []
        self._previous: dict[str, Any] | None = None
        self._earlier: list[Result] = []

    def watch(self, inspection: Inspection) -> None:
        findings, others = inspection.findings, tuple(view.unfiltered for view in inspection.views)
        self._facts.append(_facts(inspection, self._pipeline.rules))
        self._heat.append(pack_heat(replace(findings.unfiltered, others=others)) if findings else None)

    def compare_with(self, pipeline: Pipeline, evaluation: Evaluation) -> None:
        self._previous = {"pipeline": pipeline, "summary": evaluation.summary()}
        self._earlier = [result for _, result in evaluation.outcomes]

    def write(self, path: Path, evaluation: Evaluation) -> None:
        samples, summary = [sample for sample, _ in evaluation.outcomes], evaluation.summary()
        folder = Path(os.path.commonpath([sample.path.absolute().parent for sample in samples]))
        groups = {summary["defective"], *Counter(sample.defect for sample, _ in evaluation.scored).values(), 0}
        script = "\n".join(file.read_text("utf-8") for file in _SCRIPTS)
        environment = Environment(loader=FileSystemLoader([_PAGE, STYLES]), autoescape=True, undefined=StrictUndefined)
        environment.filters["percent"] = lambda share: "n/a" if share is None else f"{100 * share:.1f}"
        page = environment.get_template("report.html").render(
            release=__version__,
            time=datetime.now().astimezone().isoformat(" ", "minutes"),
            pipeline=self._pipeline,
            previous=self._previous,
            folder=folder,
            fingerprint=_fingerprint(samples),
            summary=summary,
            pieces=[len(result.pieces) for _, result in evaluation.scored],
            roc=_roc(evaluation) if summary["image_auroc"] is not None else None,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data={
                "images": self._images(evaluation, folder),
                "bounds": {size: _bounds(size) for size in groups},
                "limits": {"unit": UNIT, "lowest": LOWEST, "highest": HIGHEST},
                "factors": sorted({product.limit_factor for product in self._pipeline.bundle.manifest.products}),
                "heat": {"range": HEAT_RANGE, "nearPeak": NEAR_PEAK},
                "bundle": shlex.quote(str(self._pipeline.bundle.folder.absolute())),
            },
        )
        write_whole(path, page.encode(errors="backslashreplace"))

    def _images(self, evaluation: Evaluation, folder: Path) -> list[dict[str, Any]]:
        outcomes = evaluation.outcomes
        earlier = self._earlier or [result for _, result in outcomes]
        distances = np.array([abs((result.score or 0) - 1) for _, result in outcomes])
        weights = np.where(distances.argsort().argsort() < _CLOSE_CALLS, _CLOSE_WEIGHT, 1)
        for index, ((sample, result), before) in enumerate(zip(outcomes, earlier, strict=True)):
            if result.verdict != ("reject" if sample.defect else "pass") or result.verdict != before.verdict:
                weights[index] = _MISTAKE_WEIGHT
        subjects = zip((sample for sample, _ in outcomes), self._heat, weights.tolist(), strict=True)
        pictures = draw_pictures([Subject(*subject) for subject in subjects])
        return [
            {
                "name": sample.path.absolute().relative_to(folder).as_posix(),
                "defect": sample.defect,
                "score": result.score,
                "reason": result.reason,
                "verdict": result.verdict,
                **facts,
                "previous": before.verdict if self._previous else None,
                "picture": picture,
            }
            for (sample, result), facts, before, picture in zip(outcomes, self._facts, earlier, pictures, strict=True)
        ]


def _facts(inspection: Inspection, rules: Rules) -> dict[str, Any]:
    """`boxes` say where a defect would be, in shares of the image. An unknown product or an empty frame has none."""
    if not (findings := inspection.findings):
        return {"factor": 1, "steps": [(LOWEST, "error")], "boxes": [], "pieces": []}
    result, size = inspection.result, np.tile(findings.anomaly.source_shape[::-1], 2)
    regions = result.regions or (find_regions(findings.anomaly)[:1] if result.product else [])
    steps = [verdict_steps(view, rules) for view in inspection.views]
    return {
        "factor": findings.product.limit_factor,
        "steps": worst_steps([verdict_steps(findings, rules), *steps]),
        "boxes": [(region.box / size).round(4).tolist() for region in regions],
        "pieces": [
            {"verdict": piece.verdict, "steps": own, "outline": _outline(border, size[:2])}
            for piece, own, border in zip(result.pieces, steps, inspection.borders, strict=False)
        ],
    }


def _outline(border: np.ndarray, size: np.ndarray) -> list[list[float]]:
    """A few corners that stand for (N, 2) points, in shares of the image."""
    corners = cv2.approxPolyDP(border.astype(np.float32), 0.01 * float(np.ptp(border, axis=0).max()), closed=True)
    return (corners[:, 0] / size).round(3).tolist()


def _bounds(images: int) -> list[list[float]]:
    """The confidence interval for each possible number of mistakes."""
    return [[round(bound, 5) for bound in rate_bounds(mistakes, images)] for mistakes in range(images + 1)]


def _fingerprint(samples: Sequence[Sample]) -> str:
    """Equal for the same images under the same labels, wherever they lie."""
    readable = [sample for sample in samples if os.access(sample.path, os.R_OK)]
    return json_digest(sorted((sample.defect or "", digest(sample.path)) for sample in readable))


def _roc(evaluation: Evaluation) -> str:
    """Points of a polyline, in percent from the top left."""
    return " ".join(f"{100 * x:.2f},{100 - 100 * y:.2f}" for x, y in zip(*evaluation.ranking().roc(), strict=True))
