"""The graph's outputs for one frame, as typed values in the source image's terms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ncedge.errors import ImageError
from ncedge.formats.bundle import BranchInfo
from ncedge.formats.products import Presence, Product
from ncedge.fusion import p_norm
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.preprocessing import View
from ncedge.locating.faults import Fault, fault_of_piece
from ncedge.locating.presence import is_empty, part_mask
from ncedge.runtime.backends.base import Tensors
from ncedge.runtime.bundle import Family
from ncedge.runtime.deciding import Evidence, Rules
from ncedge.runtime.oddness import Oddness
from ncedge.runtime.regions import final_map, find_regions

_ASPECT_SLACK = 1.25


@dataclass(frozen=True)
class BranchScore:
    info: BranchInfo
    score: float  # calibrated: 1 is the top of its normal range
    weight: float

    @property
    def weighted(self) -> float:
        return self.score * self.weight


@dataclass(frozen=True)
class Count:
    name: str
    observed: int
    expected: int
    deviation: float  # its share of the branch's raw score
    boxes: list[list[int]]  # x, y, width, height in source pixels
    veto: bool  # a wrong count rejects the part


@dataclass(frozen=True, kw_only=True)
class Findings:
    score: float
    limit: float  # what the fused branches were divided by
    norm: float  # the p of their p-norm
    branches: tuple[BranchScore, ...]  # those that the product uses
    product: Product  # the nearest
    unknown: bool
    familiar: bool = False  # it is unknown only for something local, such as all its screws being missing
    anomaly: AnomalyMap
    unfiltered: AnomalyMap  # before a region filter, which could hide a large, faint defect
    counts: tuple[Count, ...] = ()
    defect: str | None = None  # the taught kind that its oddest place is like
    empty: bool = False  # the frame shows only the background
    fault: str = ""  # why the frame cannot be judged
    misplaced: tuple[Fault, ...] = ()

    def evidence(self, rules: Rules) -> Evidence:
        off_map = [branch for branch in self.branches if not branch.info.local]
        excusable = rules.min_region and self.score > rules.threshold
        return Evidence(
            score=self.score,
            score_off_map=p_norm(np.array([[0, *(each.weighted for each in off_map)]]), self.norm).item() / self.limit,
            misassembled=any(branch.weighted > 1 and not branch.info.echoes for branch in off_map),
            regions=tuple(find_regions(self.unfiltered, rules.threshold)) if excusable else (),
            miscounted=any(count.veto and count.observed != count.expected for count in self.counts),
            unknown=self.unknown,
            empty=self.empty,
            misplaced=bool(self.misplaced),
            faulty=bool(self.fault),
        )


class OutputReader:
    """Reads the outputs of one family's graph."""

    def __init__(self, family: Family) -> None:
        self._info, self._manifest, self._ignored = family.info, family.bundle.manifest, family.ignored()
        state = family.state()
        self._weights, self._limits = state["calibration.weight"].tolist(), state["calibration.limit"].tolist()

    def __call__(self, outputs: Tensors, view: View, shape: tuple[int, ...]) -> Findings:
        """The findings for a view of a source image of this array shape."""
        if broken := [name for name, values in outputs.items() if not np.isfinite(values).all()]:
            raise ImageError(f"the model's {broken[0]} is not finite")
        index, region_filter = int(outputs["product"]), self._manifest.region_filter
        product, frame, locator = self._info.products[index], view.frame, self._info.geometry.locator
        anomaly = self._anomaly_map(final_map(outputs, region_filter), view, shape)
        fault = fault_of_piece(view.piece, view.scene, locator) if view.piece and view.scene and locator else None
        branches = zip(self._info.branches, outputs["branches"].tolist(), self._weights[index], strict=True)
        return Findings(
            score=float(outputs["score"]),
            limit=self._limits[index],
            norm=self._manifest.norm,
            branches=tuple(BranchScore(info, score, weight) for info, score, weight in branches if weight > 0),
            product=product,
            unknown=(unknown := bool(outputs["novelty"] > 1)),
            familiar=unknown and _is_familiar(outputs["map"], frame, product),
            anomaly=_part_first(anomaly, frame, product.presence) if product.presence else anomaly,
            unfiltered=self._anomaly_map(outputs["map"], view, shape) if region_filter else anomaly,
            counts=tuple(self._counts(outputs, product, anomaly)),
            defect=kind_of(outputs["likeness"], product.defects) if "likeness" in outputs else None,
            empty=product.presence is not None and is_empty(frame, product.presence),
            fault=misshapen(anomaly.viewport, product),
            misplaced=(fault,) if fault else (),
        )

    def _anomaly_map(self, cells: np.ndarray, view: View, shape: tuple[int, ...]) -> AnomalyMap:
        values = cv2.resize(cells, self._info.geometry.size)
        if self._ignored is not None:
            values[self._ignored] = 0
        return AnomalyMap(values, self._info.geometry, shape[:2], view.window)

    def _counts(self, outputs: Tensors, product: Product, anomaly: AnomalyMap) -> Iterator[Count]:
        for branch in self._info.branches:
            for index, name in enumerate(branch.counts):
                observed = int(outputs["counts"][index])
                boxes = outputs["instances"][index, :observed] * np.tile(self._info.geometry.size, 2)
                yield Count(
                    name,
                    observed,
                    int(outputs["expected_counts"][index]),
                    float(outputs["count_deviations"][index]),
                    [list(anomaly.box_in_source(*box)) for box in boxes],
                    veto=branch.veto and name in product.steady_counts,
                )


def kind_of(likeness: np.ndarray, kinds: tuple[str, ...]) -> str | None:
    """The kind of the example that a frame is most like, if that likeness is above 0."""
    nearest, kind = max(zip(likeness.tolist(), kinds, strict=False), default=(0, ""))
    return kind or None if nearest > 0 else None


def aspect_range(product: Product) -> tuple[float, float]:
    """The least and greatest width / height of a frame that can be judged. Mixed sizes get more room."""
    least, greatest = product.aspect
    slack = _ASPECT_SLACK * math.sqrt(greatest / least)
    return least / slack, greatest * slack


def misshapen(box: tuple[int, int, int, int], product: Product) -> str:
    """What to say of a frame that was squashed unlike any in training."""
    (least, greatest), (low, high) = product.aspect, aspect_range(product)
    if low <= box[2] / box[3] <= high:
        return ""
    return (
        f"the frame's shape, {box[2]}×{box[3]}, is far from the training images' "
        f"(width / height from {least:.2f} to {greatest:.2f})"
    )


def _is_familiar(cells: np.ndarray, frame: np.ndarray, product: Product) -> bool:
    usual = product.level and product.level / product.limit_factor
    return bool(usual) and Oddness.of(0, cells, frame, product.presence).is_local(usual)


def _part_first(anomaly: AnomalyMap, frame: np.ndarray, presence: Presence) -> AnomalyMap:
    """Where the part itself is above the limit, clutter beside it stays above the limit but below the part."""
    values = anomaly.values
    if values.max() <= 1:
        return anomaly
    on_part = part_mask(frame, presence)
    part, clutter = (float(values[where].max(initial=0)) - 1 for where in (on_part, ~on_part))
    if part <= 0 or clutter <= part / 2:
        return anomaly
    lowered = np.where(on_part | (values <= 1), values, 1 + (values - 1) * part / (2 * clutter))
    return replace(anomaly, values=lowered)
