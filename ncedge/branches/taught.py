"""A linear discriminant on the patches that each memory finds oddest. What it learns is state, like a memory's rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.models.branch import Branch, Placement
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, take
from ncedge.settings.branches import TaughtSettings

_SLOPE = 0.1  # of the raw score, for each standard deviation of the good images' oddest patches
_TOP = 2  # patches of each memory in the score
_DEFECT_PATCHES = 3  # an image's oddest, which are taken to show its defect


class Taught(Branch):
    """In place of an embedding, it reads what the branches before it found."""

    floor = 0.1
    config: TaughtSettings

    def __init__(self, config: TaughtSettings, placement: Placement) -> None:
        super().__init__(config, placement)
        self.sources = {name: each.grid for name, each in placement.earlier.items() if each.oddest_width}
        self.widths = {name: placement.earlier[name].oddest_width for name in self.sources}
        for index, (rows, columns) in enumerate(self.sources.values()):  # each of its cells, on this branch's grid
            y, x = (
                ((torch.arange(n) + 0.5) * own / n).long() for n, own in zip((rows, columns), self.grid, strict=True)
            )
            self.register_buffer(f"places_{index}", (y[:, None] * self.grid[1] + x).view(-1, 1).float())

    def embed(self, features: Features) -> Tensors:
        return {}

    def _leanings(self, found: Tensors, state: Tensors) -> list[Tensor]:
        """For each source, (N, k): how far its (N, k, F) oddest patches lie towards the defects."""
        return [
            (found[f"{name}.oddest"] * state[f"{name}.direction"][:, None]).sum(2) + state[f"{name}.offset"][:, None]
            for name in self.sources
        ]

    def _score(self, leanings: list[Tensor]) -> Tensor:
        total = torch.stack([each.topk(min(_TOP, each.shape[1]), dim=1).values.mean(1) for each in leanings]).sum(0)
        return self.floor + (1 - self.floor + _SLOPE * total).relu()

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        if not self.sources:
            return {"raw": state["nothing"]}
        leanings = self._leanings(embedding, state)
        places = [
            F.embedding(embedding[f"{name}.cells"], self.get_buffer(f"places_{index}"))
            for index, name in enumerate(self.sources)
        ]
        here = torch.cat(places, dim=1) == torch.arange(len(self.watched), device=self.watched.device)  # (N, all k, L)
        raw, cells = self._score(leanings), (torch.cat(leanings, dim=1).relu()[..., None] * here).amax(1)
        cells = raw[:, None] * cells / (cells.amax(1, keepdim=True) + 1e-3)
        return {"raw": raw, "raw_map": cells.unflatten(1, self.grid)}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        """A ridge-regularised linear discriminant for each source, if some images are marked `defective`."""
        store = dict(store)
        for name in self.sources if "defective" in embedding else ():
            defective = embedding["defective"]
            normal, bad = embedding[f"{name}.oddest"][~defective].flatten(0, 1), embedding[f"{name}.oddest"][defective]
            covariance, mean = normal.T.cov(), normal.mean(0)
            covariance.diagonal().add_(self.config.ridge * covariance.diagonal().mean() + 1e-9)
            direction = torch.linalg.solve(covariance, bad[:, :_DEFECT_PATCHES].mean((0, 1)) - mean)
            direction = direction / (len(self.sources) * (normal @ direction).std() + 1e-9)
            store |= {f"{name}.direction": direction, f"{name}.offset": -mean @ direction}
        return store

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        untaught = {f"{name}.direction": self.watched.new_zeros(width) for name, width in self.widths.items()}
        untaught |= {f"{name}.offset": self.watched.new_zeros(()) for name in self.widths}
        return (untaught or {"nothing": self.watched.new_ones(())}) | store

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        """Not held out: `training.teaching` hands it a store that these images had no share in."""
        if not self.sources:
            return {"raw": torch.ones_like(evidence["serial"]).float()}
        return {"raw": self._score(self._leanings(evidence, take(self.state(store, kept), None)))}
