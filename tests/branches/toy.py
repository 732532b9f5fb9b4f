"""A whole kind of branch in one module: how far a frame's mean feature is from the good images' mean."""

from typing import Literal

from ncedge.branches.learner import Learner
from ncedge.branches.settings import BranchSettings
from ncedge.models.branch import Branch


class ToySettings(BranchSettings):
    kind: Literal["toy"]
    power: float = 1

    def module(self, placement):
        return Toy(self, placement.watched)

    def learner(self, branch, tools):
        return ToyLearner(branch)


class Toy(Branch):
    axis, floor = "logical", 1e-3

    def __init__(self, settings, watched):
        super().__init__(watched)
        self.settings = settings

    def embed(self, features):
        return {"mean": features.patches(self.settings.depths, self.grid).mean(1)}

    def forward(self, embedding, state):
        return {"raw": (embedding["mean"] - state["centre"]).abs().pow(self.settings.power).sum(1)}


class ToyLearner(Learner):
    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def learn(self, store, embedding, leave_out):
        return {"mean": embedding["mean"]}

    def state(self, store, calibration_set):
        return {"centre": calibration_set["mean"].mean(0)}

    def held_out(self, store, calibration_set, evidence, leave_out):
        return self.branch(evidence, self.state(store, calibration_set))["raw"]
