"""The settings of the kind `memory`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from ncedge.branches.settings import BranchSettings
from ncedge.models.settings import Depths, Fraction

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement


class MemorySettings(BranchSettings):
    """Distance from each patch to a coreset of good patches."""

    kind: Literal["memory"]
    depths: Depths
    rows: int = Field(4096, ge=16, le=65536)
    dimensions: Annotated[int, Field(ge=8, le=4096)] | None = None
    top: Fraction = 0.01
    window: int = Field(1, ge=1, le=8)
    grid: Literal["coarsest", "finest"] = "coarsest"  # of its depths; PatchCore takes the finest

    @property
    def grid_depth(self) -> float:
        return min(self.depths) if self.grid == "finest" else max(self.depths)

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.memory.module import PatchMemory

        return PatchMemory(self, placement.geometry, placement.watched, placement.width)

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.memory.learner import MemoryLearner

        return MemoryLearner(branch)
