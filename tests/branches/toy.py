"""A whole kind of branch in one module: how far a frame's mean feature is from the good images' mean."""

from typing import Literal

from ncedge.models.branch import Branch
from ncedge.settings.branches import BranchSettings


class ToySettings(BranchSettings):
    kind: Literal["toy"]
    power: float = 1


class Toy(Branch):
    axis, floor = "logical", 1e-3

    def embed(self, features):
        return {"mean": features.patches(self.config.depths, self.grid).mean(1)}

    def forward(self, embedding, state):
        return {"raw": (embedding["mean"] - state["centre"]).abs().pow(self.config.power).sum(1)}

    def state(self, store, kept):
        return {"centre": kept["mean"].mean(0)}

    def held_out(self, store, kept, evidence):
        return self(evidence, self.state(store, kept))
