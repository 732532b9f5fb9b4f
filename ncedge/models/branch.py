"""What every branch of the detector offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ncedge.formats.bundle import Axis, BranchInfo
from ncedge.formats.products import Geometry
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors

Embed = Callable[[np.ndarray], Tensors]  # one branch's embedding of (N, H, W, 3) uint8 RGB frames


@dataclass(frozen=True)
class Placement:
    """Where in a detector a branch stands."""

    geometry: Geometry
    watched: Tensor  # (rows, columns) on the branch's grid: 1 where a cell counts, 0 where it is ignored
    width: int  # of the patches that it reads
    weights: Mapping[str, Path]  # the folder of each pretrained network
    earlier: Mapping[str, "Branch"]  # the branches before it


def oddest(patches: Tensor, distances: Tensor, count: int) -> Tensors:
    """The (N, count, D) `patches` with the largest `distances`, the oddest first."""
    distances, cells = distances.topk(count)
    return {"patches": patches.take_along_dim(cells[..., None], dim=1).float(), "distances": distances}


class Branch(nn.Module, ABC):
    """One cue. `embed` and `forward` are exported, and the other methods learn their state.

    A branch keeps what it learns of a product in a `store`. *Evidence* is the little that must be kept of an image to
    score it again later, and `kept` is that of the images that set the product's limit. In training, embeddings and
    evidence also hold each image's `serial` number, and embeddings its `frame`.
    """

    axis: Axis = "structural"
    floor: float  # the smallest raw score that means anything
    oddest_width = 0  # D, if it also shows later branches its `patches` (N, L, D) and their `distances` (N, L)
    oddest_count = 0  # of which `held_out` shows only the `oddest`
    window = 1  # cells a side, over which it pools
    watched: Tensor

    def __init__(self, config: Any, placement: Placement) -> None:
        super().__init__()
        self.config, self.geometry = config, placement.geometry
        self.grid = (placement.watched.shape[0], placement.watched.shape[1])
        self.shared: Tensors = {}  # what `observe` learns, for all products
        self.register_buffer("watched", placement.watched.flatten())

    def info(self, name: str) -> BranchInfo:
        """What a bundle tells the runtime about this branch."""
        return BranchInfo(name=name, axis=self.axis, local=self.axis == "structural")

    def use_fp16(self) -> None:
        """Move whatever can bear it to FP16."""

    @abstractmethod
    def embed(self, features: Features) -> Tensors:
        """The half that depends on nothing learned. Every entry has one row per frame."""

    @abstractmethod
    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        """Score N frames against `state`, which has the right product's entry for each of them.

        Returns:
            `raw`, (N,) and not negative. A branch that can point adds an (N, rows, columns)
            `raw_map` in the same units, or a `map` that it has calibrated itself.
        """

    def observe(self, stream: Iterable[Tensors], embed: Embed) -> None:
        """Learn from the embeddings of all products, in the order in which the images were given."""

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        """The store, with some more images of its product."""
        return store

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        return {name: embedding[name] for name in embedding.keys() - {"serial", "frame"}}

    @abstractmethod
    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        """The branch's graph inputs for one product, in shapes that depend on the settings alone."""

    @abstractmethod
    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        """What `forward` would give for these images, had each not been learned. It may leave out the map."""
