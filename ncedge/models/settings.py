"""The settings that shape a detector. They load without PyTorch; docs/configuration.md describes them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import AfterValidator, Field, model_validator

from ncedge.calibration.limits import Fusion
from ncedge.formats.products import RegionFilter
from ncedge.formats.storage import Schema

if TYPE_CHECKING:
    from ncedge.models.branch import Branch, Placement

PIXELS = "pixels"  # an encoder that is always there
_RESERVED = ("calibration", "product")  # prefixes in the graph's inputs


def _slashes(path: str) -> str:
    if not path.isprintable():
        raise ValueError("write a path with backslashes in single quotes or none, not in double quotes")
    return path.replace("\\", "/")


Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}$")]
Location = Annotated[str, Field(min_length=1), AfterValidator(_slashes)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Depths = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=8)]


class ModuleSettings(Schema):
    """What a detector needs to know of a branch."""

    reads_attention: ClassVar[bool] = False
    bears_rounding: ClassVar[bool] = True  # if not, its encoder stays in float
    describes_products: ClassVar[bool] = True  # products may be told apart at its depth
    reads_branches: ClassVar[bool] = False  # it judges what earlier branches found, and needs no encoder
    kind: str
    encoder: Name
    depths: Depths = (1.0,)
    zoomed: bool = False  # it sees the input at the geometry's full size
    scale: float = Field(1, ge=0.25, le=1)  # or it sees the coarse input at this share of its width and height
    weight: float = Field(1.0, gt=0, le=2)
    on_trial: bool = False  # a product keeps it only if it sees damage better than its view's other branches

    @property
    def view(self) -> str:
        """Branches with the same view share one run of their encoder."""
        return self.encoder + "+" * self.zoomed + f"@{self.scale}" * (self.scale < 1)

    @property
    def grid_depth(self) -> float:
        """The depth on whose grid its patches lie."""
        return max(self.depths)

    def networks(self) -> dict[str, str]:
        """Pretrained networks of its own, by name. They come with their tokenizers."""
        return {}

    def check(self, name: str) -> None:
        """Raise ValueError if these settings cannot work under this name."""
        if self.encoder == PIXELS:
            raise ValueError(f"a {self.kind} branch cannot read {PIXELS}")

    def module(self, placement: "Placement") -> "Branch":
        """The branch itself. Import it in here, since it needs PyTorch."""
        raise NotImplementedError


class DetectorSettings(Schema):
    encoders: dict[Name, Location] = Field(min_length=1)
    branches: Mapping[Name, ModuleSettings]
    fusion: Fusion = Fusion()
    region_filter: RegionFilter | None = None
    sharpen_map: bool = False

    @model_validator(mode="after")
    def _branches_fit(self) -> "DetectorSettings":
        for name, branch in self.branches.items():
            if name in _RESERVED:
                raise ValueError(f"branches.{name}: that name is reserved")
            if branch.encoder not in (*self.encoders, PIXELS):
                raise ValueError(
                    f"branches.{name}.encoder: {branch.encoder!r} is not one of {', '.join(self.encoders)}"
                )
            if branch.zoomed and branch.scale < 1:
                raise ValueError(f"branches.{name}: a branch that is zoomed takes no scale")
            try:
                branch.check(name)
            except ValueError as error:
                raise ValueError(f"branches.{name}: {error}") from None
        if not self.descriptor_depths:
            raise ValueError("some branch that is not zoomed must read an encoder")
        if taken := {PIXELS, *self.branch_networks} & self.encoders.keys():
            raise ValueError(f"no encoder may be named {min(taken)}")
        return self

    @property
    def used_encoders(self) -> dict[str, str]:
        """The encoders that some branch reads. The first is the main one, and sets the patch grid."""
        read = {branch.encoder for branch in self.branches.values() if not branch.reads_branches}
        return {name: source for name, source in self.encoders.items() if name in read}

    @property
    def descriptor_depths(self) -> dict[str, float]:
        """Where each view that is not zoomed describes a frame's product: at the deepest depth that is sure to run."""
        readers = [branch for branch in self.branches.values() if not (branch.reads_branches or branch.zoomed)]
        readers.sort(key=lambda each: (each.view, each.describes_products, not each.on_trial, max(each.depths)))
        return {each.view: max(each.depths) for name in self.encoders for each in readers if each.encoder == name}

    @property
    def branch_networks(self) -> dict[str, str]:
        return {name: source for branch in self.branches.values() for name, source in branch.networks().items()}

    @property
    def pretrained(self) -> dict[str, str]:
        """Every pretrained network that is needed, the main encoder first."""
        return self.used_encoders | self.branch_networks
