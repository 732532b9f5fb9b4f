"""From the graph's outputs for one frame to a verdict and its reason."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ncedge.config import COUNT
from ncedge.errors import ImageError
from ncedge.manifests import BundleManifest, Product
from ncedge.runtime.anomaly_map import AnomalyMap
from ncedge.runtime.backends.base import Tensors
from ncedge.runtime.regions import final_map, find_regions
from ncedge.runtime.result import Region

_ASPECT_SLACK = 1.25


@dataclass(frozen=True)
class Judge:
    manifest: BundleManifest
    weights: np.ndarray  # (products, branches)
    ignored: np.ndarray | None  # (H, W) bool
    review: float | None
    min_region: int

    def __call__(self, outputs: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        """The fields of a `Result`, for a frame of this array shape."""
        if broken := [name for name, values in outputs.items() if not np.isfinite(values).all()]:
            raise ImageError(f"the model's {broken[0]} is not finite")
        index, score = int(outputs["product"]), float(outputs["score"])
        product = self.manifest.products[index]
        anomaly = self._anomaly_map(final_map(outputs, self.manifest.config.region_filter), shape)
        branches = {
            name: float(value)
            for name, value, weight in zip(
                self.manifest.branches, outputs["branches"], self.weights[index], strict=True
            )
            if weight > 0
        }
        found: dict[str, Any] = {"score": score, "branches": branches, "_map": anomaly, "_nearest": index}
        misshapen = _misshapen(anomaly.viewport, product)
        if outputs["novelty"] > 1:
            reasons = f"unknown product: the nearest is {product.name}", misshapen
            return found | {"verdict": "reject", "reason": "; ".join(filter(None, reasons))}
        if misshapen:
            raise ImageError(misshapen)
        found |= {"product": product.name, **self._counts(outputs, anomaly)}

        threshold = self.review or 1.0
        if score <= threshold:
            return found | {"verdict": "pass", "reason": "within the limit"}
        scores = outputs["branches"] * self.weights[index]
        miscount = self._miscount(outputs, found["counts"]) if branches.get(COUNT, 0) > 1 else ""
        axis = "logical" if miscount else self._axis(scores)
        if self.min_region and axis == "structural" and self._only_specks(outputs, scores, shape):
            return found | {"verdict": "pass", "reason": f"no region reaches {self.min_region} pixels"}
        regions = tuple(find_regions(anomaly, threshold))
        large = tuple(region for region in regions if region.area >= self.min_region) or regions[:1]
        verdict = "reject" if score > 1 else "review"
        return found | {"verdict": verdict, "axis": axis, "reason": miscount or _locate(axis, large), "regions": large}

    def _counts(self, outputs: Tensors, anomaly: AnomalyMap) -> dict[str, Any]:
        counting, size = self.manifest.config.counting, np.tile(self.manifest.geometry.size, 2)
        counts, instances = {}, {}
        for index, concept in enumerate(counting.concepts if counting else ()):
            observed = int(outputs["counts"][index])
            counts[concept.name] = {"observed": observed, "expected": int(outputs["expected_counts"][index])}
            boxes = outputs["instances"][index, :observed] * size
            instances[concept.name] = [list(anomaly.box_in_source(*box)) for box in boxes]
        return {"counts": counts, "instances": instances}

    @staticmethod
    def _miscount(outputs: Tensors, counts: dict[str, dict[str, int]]) -> str:
        """The concepts whose counts are off, the weightiest first (calibrated fusion, 3.6)."""
        ranked = sorted(zip(outputs["count_deviations"], counts.items(), strict=True), key=lambda pair: -pair[0])
        return "; ".join(
            f"{name}: {count['observed']}, expected {count['expected']}"
            for _, (name, count) in ranked
            if count["observed"] != count["expected"]
        )

    def _anomaly_map(self, cells: np.ndarray, shape: tuple[int, ...]) -> AnomalyMap:
        values = cv2.resize(cells, self.manifest.geometry.size)
        if self.ignored is not None:
            values[self.ignored] = 0
        return AnomalyMap(values, self.manifest.geometry, shape[:2])

    def _only_specks(self, outputs: Tensors, scores: np.ndarray, shape: tuple[int, ...]) -> bool:
        """Whether small regions of the unfiltered map explain the score, with nothing else amiss."""
        threshold, logical = self.review or 1.0, self._axes == "logical"
        regions = find_regions(self._anomaly_map(outputs["map"], shape), threshold)
        crossed = 1.0 if outputs["score"] > 1 else threshold
        return (
            any(region.peak > crossed for region in regions)
            and all(region.area < self.min_region for region in regions)
            and not self._triggers(scores)[logical].any()
        )

    @property
    def _axes(self) -> np.ndarray:
        return np.array(list(self.manifest.branches.values()))

    def _triggers(self, scores: np.ndarray) -> np.ndarray:
        """By how much each branch exceeds normal."""
        triggers = np.maximum(scores - 1, 0)
        if triggers[self._axes == "structural"].any():  # one odd patch moves a maximum too, so that proves nothing
            settings = map(self.manifest.config.branches.get, self.manifest.branches)
            triggers[[getattr(branch, "pooling", None) == "max" for branch in settings]] = 0
        return triggers

    def _axis(self, scores: np.ndarray) -> str:
        """The axis whose branches exceed normal by the most (calibrated fusion, 3.6)."""
        axes, triggers = self._axes, self._triggers(scores)
        return max(
            dict.fromkeys(self.manifest.branches.values()),
            key=lambda axis: (triggers[axes == axis].sum(), scores[axes == axis].max()),
        )


def _locate(axis: str, regions: tuple[Region, ...]) -> str:
    what = "unusual surface or shape" if axis == "structural" else "unusual composition"
    if not regions:
        return what
    others = f" and {len(regions) - 1} more" if regions[1:] else ""
    return "{} at {},{} ({}×{}){}".format(what, *regions[0].box, others)


def _misshapen(box: tuple[int, int, int, int], product: Product) -> str:
    """What to say of a frame that was squashed unlike any in training. Mixed sizes get more room."""
    least, greatest = product.aspect
    slack = _ASPECT_SLACK * math.sqrt(greatest / least)
    if least / slack <= box[2] / box[3] <= greatest * slack:
        return ""
    return (
        f"the frame's shape, {box[2]}×{box[3]}, is far from the training images' "
        f"(width / height from {least:.2f} to {greatest:.2f})"
    )
