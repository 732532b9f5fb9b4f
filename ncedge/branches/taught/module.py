"""A linear discriminant on the patches that each memory finds oddest. What it learns is state, like a memory's rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.taught.settings import TaughtSettings
from ncedge.models.branch import Branch, Placement
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors

_SLOPE = 0.1  # of the raw score, for each standard deviation of the good images' oddest patches
_TOP = 2  # patches of each memory in the score


class Taught(Branch):
    axis = "structural"
    floor = 0.1

    def __init__(self, config: TaughtSettings, placement: Placement) -> None:
        super().__init__(placement.watched)
        self.config = config
        self.sources = {name: each.grid for name, each in placement.earlier.items() if each.oddest_width}
        self.widths = {name: placement.earlier[name].oddest_width for name in self.sources}
        for index, (rows, columns) in enumerate(self.sources.values()):  # each of its cells, on this branch's grid
            y, x = (
                ((torch.arange(n) + 0.5) * own / n).long() for n, own in zip((rows, columns), self.grid, strict=True)
            )
            self.register_buffer(f"places_{index}", (y[:, None] * self.grid[1] + x).view(-1, 1).float())

    def embed(self, features: Features) -> Tensors:
        return {}

    def evidence(self, oddest: Tensors, state: Tensors) -> list[Tensor]:
        """For each source in `oddest`, (N, k): how far its (N, k, F) patches lie towards the defects."""
        return [
            (patches * state[f"{name}.direction"][:, None]).sum(2) + state[f"{name}.offset"][:, None]
            for name, patches in oddest.items()
        ]

    def score(self, evidence: list[Tensor]) -> Tensor:
        total = torch.stack([each.topk(min(_TOP, each.shape[1]), dim=1).values.mean(1) for each in evidence]).sum(0)
        return self.floor + (1 - self.floor + _SLOPE * total).relu()

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        if not self.sources:
            return {"raw": state["nothing"]}
        evidence = self.evidence({name: embedding[f"{name}.oddest"] for name in self.sources}, state)
        places = [
            F.embedding(embedding[f"{name}.cells"], self.get_buffer(f"places_{index}"))
            for index, name in enumerate(self.sources)
        ]
        here = torch.cat(places, dim=1) == torch.arange(len(self.watched), device=self.watched.device)  # (N, all k, L)
        raw, cells = self.score(evidence), (torch.cat(evidence, dim=1).relu()[..., None] * here).amax(1)
        cells = raw[:, None] * cells / (cells.amax(1, keepdim=True) + 1e-3)
        return {"raw": raw, "raw_map": cells.unflatten(1, self.grid)}
