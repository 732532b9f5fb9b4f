"""The counting branch (calibrated fusion, 3.3)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ncedge.branches.counting.counters import Counter, ExampleCounter
from ncedge.branches.counting.prompted_counters import load_prompted
from ncedge.branches.counting.settings import CountSettings
from ncedge.formats.bundle import BranchInfo
from ncedge.formats.products import Geometry
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors

LEVELS = 5


class Counting(Branch):
    """Counts each concept at five confidence levels. The middle one is the count that is reported."""

    axis = "logical"

    def __init__(self, config: CountSettings, geometry: Geometry, watched: Tensor, counter: Path | None) -> None:
        super().__init__(watched)
        self.config = config
        self.floor = 2 / config.deviation_floor  # one instance off, at two of the levels
        marked = [concept for concept in config.concepts if concept.image]
        named = [concept.name for concept in config.concepts if not concept.image]
        self.by_example = ExampleCounter(marked, self.grid) if marked else None
        self.by_name = load_prompted(counter, named) if counter else None
        self.counters: list[Counter] = [each for each in (self.by_example, self.by_name) if each]

    def info(self, name: str) -> BranchInfo:
        outputs = ("counts", "expected_counts", "count_deviations", "instances")
        counts = tuple(concept.name for concept in self.config.concepts)
        return BranchInfo(name=name, axis=self.axis, outputs=outputs, counts=counts, veto=True)

    def use_fp16(self) -> None:
        if self.by_name:
            self.by_name.use_fp16()

    def embed(self, features: Features) -> Tensors:
        assert features.pixels is not None
        tokens = features.maps[max(self.config.depths)]
        return {k: v for counter in self.counters for k, v in counter.embed(features.pixels, tokens).items()}

    def propose(self, embedding: Tensors, state: Tensors) -> tuple[Tensor, Tensor]:
        """Each concept's strongest instances, descending: (N, C, K) confidences and (N, C, K, 4) boxes."""
        proposals = [counter(embedding, state) for counter in self.counters]
        most = min(self.config.max_instances, *(confidences.shape[2] for confidences, _ in proposals))
        ranked = []
        for confidences, boxes in proposals:
            confidences, order = (confidences * self._counts_at(boxes)).topk(most, dim=2)
            ranked.append((confidences, boxes.gather(2, order[..., None].expand(-1, -1, -1, 4))))
        return torch.cat([pair[0] for pair in ranked], dim=1), torch.cat([pair[1] for pair in ranked], dim=1)

    def _counts_at(self, boxes: Tensor) -> Tensor:
        """0 for each box whose centre is ignored, else 1."""
        rows, columns = self.grid
        x, y = (boxes[..., :2] + boxes[..., 2:] / 2).unbind(-1)
        cell = (y * rows).floor().clamp(0, rows - 1) * columns + (x * columns).floor().clamp(0, columns - 1)
        return nn.functional.embedding(cell.long(), self.watched[:, None])[..., 0]

    @staticmethod
    def count(confidences: Tensor, levels: Tensor) -> Tensor:
        """(N, C, LEVELS) counts, from (N, C, K) confidences and (N, C, LEVELS) levels."""
        confidences = confidences[:, :, None]
        present = (confidences > levels[..., None]).float()
        return torch.where(confidences.isnan(), confidences, present).sum(3)  # a NaN must not count as "absent"

    def deviations(self, confidences: Tensor, state: Tensors) -> Tensor:
        """(N, C): each concept's reliability-weighted, standardised deviation from its usual counts."""
        counts = self.count(confidences, state["levels"])
        return (state["reliability"] * (counts - state["usual"]).abs() / state["deviation"]).sum(2)

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        confidences, boxes = self.propose(embedding, state)
        deviations = self.deviations(confidences, state)
        return {
            "raw": deviations.sum(1),
            "counts": self.count(confidences, state["levels"])[:, :, LEVELS // 2],
            "expected_counts": state["usual"][:, :, LEVELS // 2].round(),
            "count_deviations": deviations,
            "instances": boxes,
        }
