"""An evaluation as one HTML page that needs nothing else."""

import base64
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from ncedge.evaluation.accuracy import Evaluation
from ncedge.formats.storage import write_whole
from ncedge.imaging.datasets import Sample
from ncedge.imaging.decoding import encode_image, read_image
from ncedge.runtime.pipeline import Pipeline

_WORST = 6  # pictures of each class
_BINS = 40
_NARROWEST = (0.8, 1.25)  # scores that the axis always spans


def write_report(path: Path, evaluation: Evaluation, pipeline: Pipeline, name: str) -> None:
    ranked = sorted(evaluation.scored, key=lambda outcome: outcome[1].score or 0)
    good, bad = ([(s, r.score) for s, r in ranked if bool(s.defect) == defective] for defective in (False, True))
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["percent"] = lambda share: "n/a" if share is None else f"{100 * share:.1f}"
    page = environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
        name=name,
        engine=f"Bundle {pipeline.bundle.manifest.checksum[:12]}, {pipeline.backend}",
        summary=evaluation.summary(),
        charts=_charts(evaluation, *(np.array([score for _, score in group], float) for group in (good, bad))),
        galleries={
            "Defective parts with the lowest scores": [_picture(pipeline, s) for s, _ in bad[:_WORST]],
            "Good parts with the highest scores": [_picture(pipeline, s) for s, _ in good[::-1][:_WORST]],
        },
        errors=[result for _, result in evaluation.outcomes if result.verdict == "error"],
    )
    write_whole(path, page.encode(errors="backslashreplace"))


def _charts(evaluation: Evaluation, good: np.ndarray, bad: np.ndarray) -> list[dict[str, Any]]:
    """Each chart's lines and ticks, in shares of its plot area. Scores lie on a logarithmic axis."""
    scores = np.r_[good, bad, _NARROWEST].clip(0.05, 50)
    low, high = np.log(scores.min() / 1.05), np.log(scores.max() * 1.05)
    levels, shares = np.exp(np.linspace(low, high, 200)), np.linspace(0, 1, 200)
    score_axis = {
        "x_ticks": [f"{value:.2g}" for value in np.exp(np.linspace(low, high, 5))],
        "limit": -low / (high - low),
    }
    percents = ["0", "25", "50", "75", "100"]

    counts = [np.histogram(np.log(group.clip(0.05, 50)), _BINS, (low, high))[0] for group in (good, bad)]
    top = 4 * int(np.ceil(max(1, np.max(counts)) / 4))
    steps = np.repeat(np.linspace(0, 1, _BINS + 1), 2)
    charts = [
        score_axis
        | {
            "title": "Scores",
            "axes": ("score", "images"),
            "y_ticks": [str(top * n // 4) for n in range(5)],
            "lines": [
                (label, _points(steps, np.r_[0, np.repeat(count / top, 2), 0]))
                for label, count in zip(("good", "defective"), counts, strict=True)
            ],
        }
    ]
    if len(good) and len(bad):
        rates = (good[:, None] > levels).mean(0), (bad[:, None] <= levels).mean(0)
        trade = [
            (label, _points(shares, rate)) for label, rate in zip(("false rejects", "escapes"), rates, strict=True)
        ]
        charts.append(
            score_axis | {"title": "Moving the limit", "axes": ("limit", "%"), "y_ticks": percents, "lines": trade}
        )
        roc = [("fused score", _points(*evaluation.ranking().roc()))]
        axes = ("false rejects, %", "defects found, %")
        charts.append(
            {"title": "ROC", "axes": axes, "x_ticks": percents, "y_ticks": percents, "limit": None, "lines": roc}
        )
    return charts


def _points(xs: np.ndarray, ys: np.ndarray) -> str:
    return " ".join(f"{x:.4f},{1 - y:.4f}" for x, y in zip(xs, ys, strict=True))


def _picture(pipeline: Pipeline, sample: Sample) -> dict[str, Any]:
    inspection = pipeline.inspect(sample.path)
    jpeg = encode_image(inspection.overlay(read_image(sample.path), longest=420, banner=False), ".jpg")
    return {
        "name": f"{sample.path.parent.name}/{sample.path.name}",
        "result": inspection.result,
        "jpeg": base64.b64encode(jpeg).decode(),
    }
