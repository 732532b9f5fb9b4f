"""Set features (calibrated fusion, Eq. 1): what a frame is made of, wherever it lies."""

import torch
from torch import Tensor

from ncedge.formats.bundle import BranchInfo
from ncedge.models.branch import Branch
from ncedge.models.coreset import greedy_coreset
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, concatenate, pad_rows, take
from ncedge.settings.branches import SetSettings

_THRESHOLD_SAMPLE = 8192  # elements
_MIN_NOISE = 1e-3  # so that frames which hardly differ do not make rounding errors look large


class SetFeatures(Branch):
    """Describes a frame by histograms of random projections, or by each feature's strongest response."""

    axis = "logical"
    floor = 5.0  # in standard deviations; a descriptor has hundreds of dimensions
    config: SetSettings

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
            return embedding["descriptor"].float()
        projections = embedding["elements"].float() @ state["directions"].float()  # (N, L, K)
        share = self.watched[:, None] / self.watched.sum()
        below = [(projections <= level[:, None]) * share for level in state["thresholds"].unbind(1)]
        return torch.cat([level.sum(1) for level in below], dim=1)

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        return {"raw": nearest_reference(self.describe(embedding, state), state)}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        if "elements" in embedding and "directions" not in store:
            store = self._histogram_bins(embedding["elements"].float())
        new = {"rows": self.evidence(store, embedding)["descriptor"], "serials": embedding["serial"]}
        merged = concatenate([{name: store[name] for name in new if name in store}, new])
        return store | take(merged, greedy_coreset(merged["rows"], self.config.rows))

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        frames = (take(embedding, [index]) for index in range(len(embedding["serial"])))
        return {"descriptor": torch.cat([self.describe(frame, take(store, None)) for frame in frames])}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        state, rows = _fit(store["rows"], self.config.shrinkage), self.config.rows
        filled = torch.arange(rows, device=state["mean"].device) < len(state["damping"])
        state |= {name: pad_rows(state[name], rows) for name in ("basis", "damping", "references")}
        bins = {name: store[name] for name in ("directions", "thresholds") if name in store}
        return state | {"damping": state["damping"] * filled} | bins

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        others = (_fit(store["rows"][store["serials"] != own], self.config.shrinkage) for own in evidence["serial"])
        pairs = zip(evidence["descriptor"], others, strict=True)
        return concatenate([self({"descriptor": descriptor[None]}, take(state, None)) for descriptor, state in pairs])

    def _histogram_bins(self, elements: Tensor) -> Tensors:
        """Random directions, cut at even quantiles of a product's first images. They never change."""
        elements = elements[:, self.watched > 0].flatten(0, 1)
        directions = torch.randn(elements.shape[1], self.config.projections).half().to(elements.device)
        ordered = (elements[torch.randperm(len(elements))[:_THRESHOLD_SAMPLE]] @ directions.float()).sort(0).values
        ranks = torch.arange(1, self.config.levels + 1) * len(ordered) // (self.config.levels + 1)
        # Off the value itself, which a flat background shares with many elements: rounding would flip them all.
        return {"directions": directions, "thresholds": ordered[ranks] + 1e-2 * ordered.std(0) + 1e-4}


def _fit(descriptors: Tensor, shrinkage: float) -> Tensors:
    """The state for (R, d) good descriptors, with the covariance (1 − shrinkage) S + shrinkage tr(S)/d I."""
    count, dimensions = descriptors.shape
    centred = descriptors - descriptors.mean(0)
    squares, vectors = torch.linalg.eigh(centred @ centred.T)
    real = squares > 1e-5 * squares.max().clamp(min=1e-12)
    squares = torch.where(real, squares, 1)
    isotropic = (shrinkage * centred.square().sum() / (count * dimensions)).clamp(min=_MIN_NOISE**2)
    state = {
        "mean": descriptors.mean(0),
        "basis": (vectors * real / squares.sqrt()).T @ centred,
        "damping": 1 - (isotropic / (isotropic + (1 - shrinkage) * squares / count)).sqrt(),
        "noise": isotropic.sqrt(),
    }
    return state | {"references": whiten(descriptors[None], take(state, None))[0]}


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
