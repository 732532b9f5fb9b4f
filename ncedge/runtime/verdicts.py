"""From the graph's outputs for one frame to a verdict and its reason."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ncedge.errors import ImageError
from ncedge.manifests import BundleManifest, Product
from ncedge.runtime.backends.base import Tensors
from ncedge.runtime.preprocessing import viewport
from ncedge.runtime.regions import find_regions
from ncedge.runtime.result import AnomalyMap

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
        product, anomaly = self.manifest.products[index], self._anomaly_map(outputs, shape)
        branches = {
            name: float(value)
            for name, value, weight in zip(
                self.manifest.branches, outputs["branches"], self.weights[index], strict=True
            )
            if weight > 0
        }
        found = {"score": score, "branches": branches, "_map": anomaly}
        if outputs["novelty"] > 1:
            reason = f"unknown product: the nearest is {product.name}"
            return found | {"verdict": "reject", "reason": reason}
        _check_aspect(anomaly.viewport, product)
        found["product"] = product.name

        threshold = self.review or 1.0
        if score <= threshold:
            return found | {"verdict": "pass", "reason": "within the limit"}
        axis = self._axis(outputs["branches"] * self.weights[index])
        regions = find_regions(anomaly, threshold)
        large = tuple(region for region in regions if region.area >= self.min_region)
        if regions and not large and axis == "structural":
            return found | {"verdict": "pass", "reason": f"no region reaches {self.min_region} pixels"}
        reason = "unusual surface or shape" if axis == "structural" else "unusual composition"
        if large:
            x, y, width, height = large[0].box
            reason += f" at {x},{y} ({width}×{height})" + (f" and {len(large) - 1} more" if large[1:] else "")
        verdict = "reject" if score > 1 else "review"
        return found | {"verdict": verdict, "axis": axis, "reason": reason, "regions": large}

    def _anomaly_map(self, outputs: Tensors, shape: tuple[int, ...]) -> AnomalyMap:
        values = cv2.resize(outputs["map"], self.manifest.geometry.size)
        if self.ignored is not None:
            values[self.ignored] = 0
        return AnomalyMap(values, viewport(shape, self.manifest.geometry), shape[:2])

    def _axis(self, scores: np.ndarray) -> str:
        """The axis whose branches exceed normal by the most (calibrated fusion, 3.6)."""
        axes = np.array(list(self.manifest.branches.values()))
        triggers = np.maximum(scores - 1, 0)
        return max(
            dict.fromkeys(self.manifest.branches.values()),
            key=lambda axis: (triggers[axes == axis].sum(), scores[axes == axis].max()),
        )


def _check_aspect(box: tuple[int, int, int, int], product: Product) -> None:
    """Refuse a frame that would be squashed unlike any in training. Mixed sizes get more room."""
    least, greatest = product.aspect
    slack = _ASPECT_SLACK * math.sqrt(greatest / least)
    if not least / slack <= box[2] / box[3] <= greatest * slack:
        raise ImageError(
            f"the frame's shape, {box[2]}×{box[3]}, is far from the training images' "
            f"(width / height from {least:.2f} to {greatest:.2f})"
        )
