"""What an inspection says about one frame."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ncedge.imaging.anomaly_map import AnomalyMap

Verdict = Literal["pass", "review", "reject", "error"]


@dataclass(frozen=True)
class Region:
    """A connected patch of the anomaly map, in the source image's pixels."""

    box: tuple[int, int, int, int]  # x, y, width, height
    area: int
    peak: float  # in the units of `Result.score`

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"box": list(self.box)}


@dataclass(frozen=True, kw_only=True)
class Piece:
    """One of the things that were found in a frame, and what was said of it."""

    x: float  # its centre, in the source image's pixels
    y: float
    angle: float  # degrees, counter-clockwise from the example, above -180 and up to 180
    scale: float  # its size, as a multiple of the example's
    verdict: Verdict
    score: float | None
    reason: str
    regions: tuple[Region, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"regions": [region.to_dict() for region in self.regions]}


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
    defect: str | None = None  # the name of a taught kind
    regions: tuple[Region, ...] = ()
    pieces: tuple[Piece, ...] = ()  # empty where none are looked for
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    instances: dict[str, list[list[int]]] = field(default_factory=dict)  # the box of each thing counted
    latency_ms: float = 0.0  # from the decoded frame to this result
    _map: AnomalyMap | None = field(default=None, repr=False, compare=False)

    def heatmap(self) -> np.ndarray | None:
        """(H, W) float32 scores at the source image's size, or None with an error."""
        return self._map.in_source() if self._map else None

    def without_heatmap(self) -> "Result":
        """A copy that is cheap to keep."""
        return replace(self, _map=None)

    def to_dict(self) -> dict[str, Any]:
        """The record that `ncedge run --json` prints."""
        record = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return record | {name: [each.to_dict() for each in record[name]] for name in ("regions", "pieces")}
