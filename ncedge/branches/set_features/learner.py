"""Learning set features: thresholds, reference descriptors and their whitening."""

import torch
from torch import Tensor

from ncedge.branches.learner import Learner
from ncedge.branches.origins import LeaveOut, from_others
from ncedge.branches.set_features.module import SetFeatures, nearest_reference, whiten
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tensors import Tensors, pad_rows, take

_THRESHOLD_SAMPLE = 8192  # elements
_MIN_NOISE = 1e-3  # so that frames which hardly differ do not make rounding errors look large


def whitening(descriptors: Tensor, shrinkage: float) -> Tensors:
    """The state that `whiten` takes, for the covariance (1 − shrinkage) S + shrinkage tr(S)/d I."""
    count, dimensions = descriptors.shape
    centred = descriptors - descriptors.mean(0)
    squares, vectors = torch.linalg.eigh(centred @ centred.T)
    real = squares > 1e-5 * squares.max().clamp(min=1e-12)
    squares = torch.where(real, squares, 1)
    isotropic = (shrinkage * centred.square().sum() / (count * dimensions)).clamp(min=_MIN_NOISE**2)
    return {
        "mean": descriptors.mean(0),
        "basis": (vectors * real / squares.sqrt()).T @ centred,
        "damping": 1 - (isotropic / (isotropic + (1 - shrinkage) * squares / count)).sqrt(),
        "noise": isotropic.sqrt(),
    }


class SetLearner(Learner):
    def __init__(self, branch: SetFeatures) -> None:
        super().__init__()
        self.branch, self.config = branch, branch.config

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        if "elements" in embedding and "directions" not in store:
            store |= self._histogram_bins(embedding["elements"])
        new, origins = self._describe(store, embedding), embedding["origin"]
        descriptors = torch.cat([store.get("descriptors", new[:0]), new])
        kept = greedy_coreset(descriptors, self.config.rows)
        store.update(
            descriptors=descriptors[kept], origins=torch.cat([store.get("origins", origins[:0]), origins])[kept]
        )
        return {"descriptor": new}

    def forget(self, store: Tensors, serials: Tensor) -> None:
        kept = from_others(store["origins"], serials)
        store.update(descriptors=store["descriptors"][kept], origins=store["origins"][kept])

    def _histogram_bins(self, elements: Tensor) -> Tensors:
        """Random directions, cut at even quantiles of a product's first images. They never change."""
        elements = elements[:, self.branch.watched > 0].flatten(0, 1)
        directions = torch.randn(elements.shape[1], self.config.projections).half().to(elements.device)
        ordered = (elements[torch.randperm(len(elements))[:_THRESHOLD_SAMPLE]] @ directions.float()).sort(0).values
        ranks = torch.arange(1, self.config.levels + 1) * len(ordered) // (self.config.levels + 1)
        # Off the value itself, which a flat background shares with many elements: rounding would flip them all.
        return {"directions": directions, "thresholds": ordered[ranks] + 1e-2 * ordered.std(0) + 1e-4}

    def _describe(self, store: Tensors, embedding: Tensors) -> Tensor:
        bins = take(self._bins(store), None)
        frames = range(len(embedding["origin"]))
        return torch.cat([self.branch.describe(take(embedding, [index]), bins) for index in frames])

    def _bins(self, store: Tensors) -> Tensors:
        return {name: store[name] for name in ("directions", "thresholds") if name in store}

    def _fit(self, descriptors: Tensor) -> Tensors:
        state = whitening(descriptors, self.config.shrinkage)
        return state | {"references": whiten(descriptors[None], take(state, None))[0]}

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        related = leave_out.related(evidence["origin"], store["origins"])
        scores = [
            nearest_reference(descriptor[None], take(self._fit(store["descriptors"][~excluded]), None))
            for descriptor, excluded in zip(self._describe(store, evidence), related, strict=True)
        ]
        return torch.cat(scores)

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        state, rows = self._fit(store["descriptors"]), self.config.rows
        filled = torch.arange(rows, device=state["mean"].device) < len(state["damping"])
        state |= {name: pad_rows(state[name], rows) for name in ("basis", "damping", "references")}
        return state | {"damping": state["damping"] * filled} | self._bins(store)
