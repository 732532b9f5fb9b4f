"""The settings of the kind `colour`."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from ncedge.branches.settings import BranchSettings
from ncedge.models.settings import Fraction

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement


class ColourSettings(BranchSettings):
    """How far the mean colours of a frame's materials are from their usual ones."""

    describes_products: ClassVar[bool] = False
    optional: ClassVar[bool] = False
    kind: Literal["colour"]
    materials: int = Field(8, ge=1, le=64)
    exposure: Fraction = 0.13  # the light's usual changes, as standard deviations of logarithms
    white_balance: Fraction = 0.05

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.colour.module import Colour

        return Colour(self, placement.watched)

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.colour.learner import ColourLearner

        return ColourLearner(branch)
