"""Learning a ridge-regularised linear discriminant from images that are labelled only as a whole."""

import torch
from torch import Tensor

from ncedge.branches.learner import Learner
from ncedge.branches.origins import LeaveOut
from ncedge.branches.taught.module import Taught
from ncedge.models.tensors import Tensors, take

_DEFECT_PATCHES = 3  # an image's oddest, which are taken to show its defect


class TaughtLearner(Learner):
    def __init__(self, branch: Taught) -> None:
        super().__init__()
        self.branch = branch

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        return {}

    def study(self, good: Tensors, defective: Tensors) -> Tensors:
        store: Tensors = {}
        for name in good:
            normal = good[name].flatten(0, 1)
            covariance, mean = normal.T.cov(), normal.mean(0)
            ridge = self.branch.config.ridge * covariance.diagonal().mean() + 1e-9
            towards = defective[name][:, :_DEFECT_PATCHES].mean((0, 1)) - mean
            direction = torch.linalg.solve(covariance + ridge * torch.eye(len(mean), device=mean.device), towards)
            direction = direction / (len(good) * (normal @ direction).std() + 1e-9)
            store |= {f"{name}.direction": direction, f"{name}.offset": -mean @ direction}
        return store

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        """Of `evidence` that holds each source's oddest patches. Without any, every image scores alike."""
        oddest = {name: evidence[name] for name in self.branch.sources if name in evidence}
        if not oddest:
            return torch.ones_like(evidence["origin"][:, 0])
        return self.branch.score(self.branch.evidence(oddest, take(store, None)))

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        zeros = self.branch.watched.new_zeros
        untaught = {
            f"{name}.{key}": zeros(shape)
            for name, width in self.branch.widths.items()
            for key, shape in (("direction", (width,)), ("offset", ()))
        }
        return (untaught or {"nothing": 1 + zeros(())}) | store
