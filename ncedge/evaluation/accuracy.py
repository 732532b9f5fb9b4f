"""How well a bundle sorts a labelled data set."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncedge.datasets.layouts import Sample
from ncedge.errors import name_some
from ncedge.evaluation.metrics import PixelTally, Ranking
from ncedge.progress import progress
from ncedge.runtime.pipeline import Inspection, Pipeline
from ncedge.runtime.result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    outcomes: list[tuple[Sample, Result]]
    pixel_metrics: dict[str, float | None]

    @property
    def scored(self) -> list[tuple[Sample, Result]]:
        """The outcomes without the errors, which are counted apart."""
        return [(sample, result) for sample, result in self.outcomes if result.score is not None]

    def ranking(self, branch: str | None = None, defect: str | None = None) -> Ranking:
        """Of the fused score or one branch's, over all images or the good ones and one defect's."""
        pairs = [
            (result.branches.get(branch, 0) if branch else result.score, sample.defect is not None)
            for sample, result in self.scored
            if defect is None or sample.defect in (None, defect)
        ]
        return Ranking.of(np.array([score for score, _ in pairs]), np.array([bad for _, bad in pairs], bool))

    def summary(self) -> dict[str, Any]:
        """The figures that `ncedge eval --json` prints. Metrics run from 0 to 1, and are None if undefined."""
        good = [result.verdict for sample, result in self.scored if not sample.defect]
        bad = [(sample.defect, result.verdict) for sample, result in self.scored if sample.defect]
        false_rejects, escapes = good.count("reject"), sum(verdict == "pass" for _, verdict in bad)
        branches = dict.fromkeys(name for _, result in self.scored for name in result.branches)
        return {
            "good": len(good),
            "defective": len(bad),
            "errors": len(self.outcomes) - len(self.scored),
            "image_auroc": self.ranking().auroc(),
            "image_ap": self.ranking().average_precision(),
            **self.pixel_metrics,
            "false_rejects": false_rejects,
            "false_reject_rate": false_rejects / len(good) if good else None,
            "escapes": escapes,
            "escape_rate": escapes / len(bad) if bad else None,
            "reviews": sum(result.verdict == "review" for _, result in self.scored),
            "defects": {
                defect: {
                    "images": sum(name == defect for name, _ in bad),
                    "escapes": bad.count((defect, "pass")),
                    "image_auroc": self.ranking(defect=defect).auroc(),
                }
                for defect in dict.fromkeys(name for name, _ in bad)
            },
            "branches": {name: {"image_auroc": self.ranking(branch=name).auroc()} for name in branches},
            "confusion": self.confusion(),
        }

    def confusion(self) -> dict[str, dict[str, int]]:
        """For each label, how many of its parts that did not pass got each name, or "". Empty if none got a name."""
        table = defaultdict[str, Counter[str]](Counter)
        for sample, result in self.scored:
            if result.verdict != "pass":
                table[_label(sample)][result.defect or ""] += 1
        named = any(name for names in table.values() for name in names)
        return {label: dict(names) for label, names in table.items() if named}

    def results(self) -> list[dict[str, Any]]:
        return [result.to_dict() | {"label": _label(sample)} for sample, result in self.outcomes]

    def compared_with(self, previous: "Evaluation") -> dict[str, Any]:
        """How an earlier bundle did on the same images, and the images whose verdict is now another."""
        summary = previous.summary()
        changed = [
            {
                "source": now.source,
                "label": _label(sample),
                "verdict": now.verdict,
                "score": now.score,
                "previous_verdict": before.verdict,
                "previous_score": before.score,
            }
            for (sample, now), (_, before) in zip(self.outcomes, previous.outcomes, strict=True)
            if now.verdict != before.verdict
        ]
        return {name: summary[name] for name in ("false_rejects", "escapes", "reviews", "errors")} | {
            "changed": changed
        }


def _label(sample: Sample) -> str:
    return sample.defect or "good"


def _doubt(mask: np.ndarray) -> str | None:
    if not mask.any():
        return "mark nothing, though their parts are defective"
    if mask.mean() > 0.5:
        return "mark most of the image; the defect must be white and the rest black"
    return None


def measure(
    pipeline: Pipeline, samples: Sequence[Sample], watch: Callable[[Inspection], None] = lambda _: None
) -> Evaluation:
    """`watch` sees each inspection whole, since the evaluation keeps no heatmaps."""
    outcomes, tally, doubtful = [], PixelTally(), defaultdict(list)
    has_masks = any(sample.masks for sample in samples)
    for sample in progress(samples, "Evaluating"):
        watch(inspection := pipeline.inspect(sample.path))
        result = inspection.result
        if result.verdict == "error":
            log.warning("%s: %s", sample.path, result.reason)
        elif has_masks and (heatmap := result.heatmap()) is not None:
            mask = sample.mask(heatmap.shape)
            if mask is not None:
                tally.add(heatmap, mask)
                if sample.defect and (doubt := _doubt(mask)):
                    doubtful[doubt].append(sample.masks[0])
        outcomes.append((sample, result.without_heatmap()))
    for doubt, masks in doubtful.items():
        log.warning("These masks %s: %s", doubt, name_some(masks, 3))
    return Evaluation(outcomes, tally.metrics())
