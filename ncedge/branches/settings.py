"""What the settings of every kind of branch offer. They load without PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ncedge.formats.products import Geometry
from ncedge.models.settings import ModuleSettings

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools

S = TypeVar("S", bound="BranchSettings")


class BranchSettings(ModuleSettings):
    spans_products: ClassVar[bool] = False  # its learner keeps something that all products share

    learns_defects: ClassVar[bool] = False  # it has no weight until bad parts have earned it one
    optional: ClassVar[bool] = True  # it may be dropped for a product that it does not help

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        """The learner of the branch that `module` made. Import it in here, since it needs PyTorch."""
        raise NotImplementedError

    def anchored(self: S, folder: Path) -> S:
        """With relative paths read from the folder of the file that they were written in."""
        return self

    def fitted(self: S, geometry: Geometry) -> S:
        """With whatever depends on the model's input filled in."""
        return self
