"""What an inspection says about one frame."""

from dataclasses import dataclass, field
from typing import Any, Literal

import cv2
import numpy as np

Verdict = Literal["pass", "review", "reject", "error"]


@dataclass(frozen=True)
class Region:
    """A connected patch of the anomaly map, in the source image's pixels."""

    box: tuple[int, int, int, int]  # x, y, width, height
    area: int
    peak: float  # in the units of `Result.score`


@dataclass(frozen=True)
class AnomalyMap:
    """Scores at the model's input size, and where they lie in the source image."""

    values: np.ndarray  # (H, W) float32
    viewport: tuple[int, int, int, int]  # x, y, width, height
    source_shape: tuple[int, ...]  # height, width

    def in_source(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """The map over the whole source image, at that image's (width, height) or at `size`."""
        size = size or (self.source_shape[1], self.source_shape[0])
        zoom = np.tile(np.divide(size, self.source_shape[::-1]), 2)
        x, y, width, height = (zoom * self.viewport).astype(int).tolist()
        full = np.zeros(size[::-1], np.float32)
        full[y : y + max(1, height), x : x + max(1, width)] = cv2.resize(self.values, (max(1, width), max(1, height)))
        return full


@dataclass(frozen=True, kw_only=True)
class Result:
    """Treat every verdict but `pass` as a part that must not ship."""

    source: str | None  # None for an array
    verdict: Verdict
    score: float | None = None  # 1.0 is the limit; None with an error
    branches: dict[str, float] = field(default_factory=dict)
    axis: Literal["structural", "logical"] | None = None
    reason: str
    product: str | None = None  # None if it is like none that was learned
    regions: tuple[Region, ...] = ()
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    latency_ms: float = 0.0  # from the decoded frame to this result
    _map: AnomalyMap | None = field(default=None, repr=False, compare=False)
    _stages_ms: dict[str, float] = field(default_factory=dict, repr=False, compare=False)

    def heatmap(self) -> np.ndarray | None:
        """(H, W) float32 scores at the source image's size, or None with an error."""
        return self._map.in_source() if self._map else None

    def to_dict(self) -> dict[str, Any]:
        """The record that `ncedge run --json` prints."""
        record = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return record | {"regions": [vars(region) | {"box": list(region.box)} for region in self.regions]}
