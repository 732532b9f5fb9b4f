"""The counting branch (calibrated fusion, 3.3)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ncedge.branches.counting.counters import Counter, ExampleCounter
from ncedge.branches.counting.examples import learn_templates, operating_gap, turned_examples
from ncedge.branches.counting.prompted_counters import load_prompted
from ncedge.formats.bundle import BranchInfo
from ncedge.models.branch import Branch, Embed, Placement
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, take
from ncedge.settings.counting import COUNTER, CountSettings

LEVELS = 5
# Of the gap between instances and everything else. Good images never show the hole or seat that a
# missing part leaves, which is more like the part than the background is, so its lower half is not safe.
_LEVEL_SPAN = (0.6, 0.9)


class Counting(Branch):
    """Counts each concept at five confidence levels. The middle one is the count that is reported."""

    axis = "logical"
    config: CountSettings

    def __init__(self, config: CountSettings, placement: Placement) -> None:
        super().__init__(config, placement)
        self.floor = 2 / config.deviation_floor  # one instance off, at two of the levels
        marked = [concept for concept in config.concepts if concept.image]
        named = [concept.name for concept in config.concepts if not concept.image]
        self.by_example = ExampleCounter(marked, self.grid) if marked else None
        self.by_name = load_prompted(placement.weights[COUNTER], named) if named else None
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

    def observe(self, stream: Iterable[Tensors], embed: Embed) -> None:
        if self.by_example and not self.shared:
            marked = zip(self.config.concepts, self.by_example.steps, strict=False)
            self.shared["examples"] = torch.stack([turned_examples(*pair, self.geometry, embed) for pair in marked])

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        if store or not self.by_example:
            return store
        most = self.config.max_instances
        return learn_templates(self.by_example, self.shared["examples"], embedding["tokens"], self.watched, most)

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        frames = (take(embedding, [index]) for index in range(len(embedding["serial"])))
        return {"ranked": torch.cat([self.propose(frame, take(store, None))[0] for frame in frames])}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        """With the levels, and the mean, deviation and reliability of the counts at them, each (C, LEVELS)."""
        confidences, floor, gaps = kept["ranked"], self.config.deviation_floor, []
        for concept, ranked in zip(self.config.concepts, confidences.unbind(1), strict=True):
            counter = self.by_example if concept.image else self.by_name
            found = counter and ranked[:, 0].quantile(0.75) >= counter.least_confidence
            gaps.append(operating_gap(ranked)[1:] if found else (ranked.max(), ranked.new_ones(())))
        shares = torch.linspace(*_LEVEL_SPAN, LEVELS, device=confidences.device)
        levels = torch.stack([bottom + shares * (top - bottom) for bottom, top in gaps])
        counts = self.count(confidences, levels[None])
        usual, deviation = counts.mean(0), counts.std(0, correction=0).clamp(min=floor)
        reliability = 1 / (1 + (deviation / (usual + floor) / self.config.reliability_scale) ** 2)
        return store | {"levels": levels, "usual": usual, "deviation": deviation, "reliability": reliability}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        """Not held out: templates are means of many matches, and counts are whole numbers."""
        state = take(self.state(store, kept), None)
        counts = self.count(evidence["ranked"], state["levels"])[:, :, LEVELS // 2]
        return {"raw": self.deviations(evidence["ranked"], state).sum(1), "counts": counts}
