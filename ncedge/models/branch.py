"""What every branch of the detector offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from ncedge.formats.bundle import Axis, BranchInfo
from ncedge.formats.products import Geometry
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors


@dataclass(frozen=True)
class Placement:
    """Where in a detector a branch stands."""

    geometry: Geometry
    watched: Tensor  # (rows, columns) on the branch's grid: 1 where a cell counts, 0 where it is ignored
    weights: Mapping[str, Path]  # the folder of each pretrained network
    width: int  # of the patches that it reads
    earlier: Mapping[str, "Branch"]  # the branches before it


class Branch(nn.Module, ABC):
    """One cue, in two halves: training learns from what `embed` gives, and `forward` scores it."""

    axis: Axis
    floor: float  # the smallest raw score that means anything
    oddest_width = 0  # F, if `forward` also shows later branches its `oddest` (N, k, F) patches and their `cells`
    watched: Tensor

    def __init__(self, watched: Tensor) -> None:
        super().__init__()
        self.grid = (watched.shape[0], watched.shape[1])
        self.register_buffer("watched", watched.flatten())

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
