"""The settings of the kind `set`."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ncedge.branches.settings import BranchSettings
from ncedge.models.settings import PIXELS, Fraction

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement


class SetSettings(BranchSettings):
    """Distance from a frame's whitened set descriptor to the nearest good one."""

    kind: Literal["set"]
    pooling: Literal["histogram", "max"] = "histogram"
    projections: int = Field(1000, ge=1, le=4000)
    levels: int = Field(5, ge=1, le=16)
    shrinkage: Fraction = 0.1
    rows: int = Field(256, ge=8, le=2048)

    def check(self, name: str) -> None:
        if self.encoder == PIXELS and self.depths != (1.0,):
            raise ValueError(f"{PIXELS} has no depths")

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.set_features.module import SetFeatures

        return SetFeatures(self, placement.geometry, placement.watched)

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.set_features.learner import SetLearner

        return SetLearner(branch)
