"""The settings of the kind `taught`."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from ncedge.branches.settings import BranchSettings

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement


class TaughtSettings(BranchSettings):
    """How much the oddest patches of the memories before it are like those of known defects."""

    reads_branches: ClassVar[bool] = True
    learns_defects: ClassVar[bool] = True
    kind: Literal["taught"]
    ridge: float = Field(0.3, gt=0)  # in units of the good patches' mean variance

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.taught.module import Taught

        return Taught(self, placement)

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.taught.learner import TaughtLearner

        return TaughtLearner(branch)
