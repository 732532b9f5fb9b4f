"""The settings of the kind `collapse`."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from ncedge.branches.settings import BranchSettings
from ncedge.models.settings import Fraction

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement


class CollapseSettings(BranchSettings):
    """NC-TFAD. The defaults are the paper's, where it states them."""

    reads_attention: ClassVar[bool] = True
    spans_products: ClassVar[bool] = True
    kind: Literal["collapse"]
    batch: int = Field(64, ge=2, le=4096)  # half of it synthetic
    replay: int = Field(0, ge=0, le=4096)  # earlier frames whose tokens are kept; the paper keeps none
    learning_rate: Fraction = 2e-5
    weight_decay: float = Field(5e-6, ge=0)
    initial_scale: Fraction = 3e-4
    inter: float = Field(0.9, ge=0)
    intra: float = Field(0.5, ge=0)
    contrastive: float = Field(1.0, ge=0)
    temperature: float = Field(0.1, ge=0.01)
    focus: float = Field(2.0, ge=0)
    prototypes: int = Field(64, ge=1, le=4096)
    sampled_patches: int = Field(5000, ge=1, le=100_000)
    map_temperature: Fraction = 0.02
    attention_floor: Fraction = 0.2
    attention_power: float = Field(0.5, ge=0)
    support: Fraction = 0.35

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.collapse.module import Collapse

        return Collapse(self, placement.geometry, placement.watched)

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.collapse.learner import CollapseLearner

        return CollapseLearner(branch, tools)
