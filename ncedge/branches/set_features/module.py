"""Set features (calibrated fusion, Eq. 1): what a frame is made of, wherever it lies."""

import torch
from torch import Tensor

from ncedge.branches.set_features.settings import SetSettings
from ncedge.formats.bundle import BranchInfo
from ncedge.formats.products import Geometry
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors


class SetFeatures(Branch):
    """Describes a frame by histograms of random projections, or by each feature's strongest response."""

    axis = "logical"
    floor = 5.0  # in standard deviations; a descriptor has hundreds of dimensions

    def __init__(self, config: SetSettings, geometry: Geometry, watched: Tensor) -> None:
        super().__init__(watched)
        self.config = config

    def info(self, name: str) -> BranchInfo:
        return BranchInfo(name=name, axis=self.axis, echoes=self.config.pooling == "max")

    def embed(self, features: Features) -> Tensors:
        elements = features.patches(self.config.depths, self.grid)
        if self.config.pooling == "max":
            return {"descriptor": (elements + 2 * (self.watched[:, None] - 1)).amax(1)}
        return {"elements": elements}

    def describe(self, embedding: Tensors, state: Tensors) -> Tensor:
        """(N, d) descriptors. The state has `directions` (N, D, K) and `thresholds` (N, levels, K)."""
        if "descriptor" in embedding:
            return embedding["descriptor"]
        projections = embedding["elements"] @ state["directions"].float()  # (N, L, K)
        share = self.watched[:, None] / self.watched.sum()
        below = [(projections <= level[:, None]) * share for level in state["thresholds"].unbind(1)]
        return torch.cat([level.sum(1) for level in below], dim=1)

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        return {"raw": nearest_reference(self.describe(embedding, state), state)}


def whiten(descriptors: Tensor, state: Tensors) -> Tensor:
    """(N, M, d) in standard deviations, without a d × d matrix.

    Every direction has the deviation `noise`, except those in `basis` (N, R, d), which vary more
    among good frames and are shrunk by the share `damping` (N, R).
    """
    centred, basis = descriptors - state["mean"][:, None], state["basis"]
    varying = (centred @ basis.transpose(1, 2) * state["damping"][:, None]) @ basis
    return (centred - varying) / state["noise"][:, None, None]


def nearest_reference(descriptors: Tensor, state: Tensors) -> Tensor:
    """(N,) distances from (N, d) descriptors to the nearest of the whitened `references` (N, R, d)."""
    return (whiten(descriptors[:, None], state) - state["references"]).square().sum(2).amin(1).sqrt()
