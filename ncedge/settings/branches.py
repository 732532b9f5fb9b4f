"""The keys of each kind of branch."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from ncedge.formats.storage import Schema

PIXELS = "pixels"  # an encoder that is always there


def _slashes(path: str) -> str:
    if not path.isprintable():
        raise ValueError("write a path with backslashes in single quotes or none, not in double quotes")
    return path.replace("\\", "/")


Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}$")]
Location = Annotated[str, Field(min_length=1), AfterValidator(_slashes)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class BranchSettings(Schema):
    describes_products: ClassVar[bool] = True  # products may be told apart at its depth
    kind: str
    encoder: Name
    depths: tuple[Fraction, ...] = Field((1.0,), min_length=1, max_length=8)
    zoomed: bool = False  # it sees the input at the geometry's full size
    scale: float = Field(1, ge=0.25, le=1)  # or it sees the coarse input at this share of its width and height
    weight: float = Field(1.0, gt=0, le=2)

    @property
    def view(self) -> str:
        """Branches with the same view share one run of their encoder."""
        return self.encoder + "+" * self.zoomed + f"@{self.scale}" * (self.scale < 1)

    @property
    def grid_depth(self) -> float:
        """The depth on whose grid its patches lie."""
        return max(self.depths)


class MemorySettings(BranchSettings):
    kind: Literal["memory"]
    rows: int = Field(4096, ge=16, le=65536)
    dimensions: Annotated[int, Field(ge=8, le=4096)] | None = None
    top: Fraction = 0.01
    window: int = Field(1, ge=1, le=8)
    grid: Literal["coarsest", "finest"] = "coarsest"  # of its depths; PatchCore takes the finest

    @property
    def grid_depth(self) -> float:
        return min(self.depths) if self.grid == "finest" else max(self.depths)


class SetSettings(BranchSettings):
    kind: Literal["set"]
    pooling: Literal["histogram", "max"] = "histogram"
    projections: int = Field(1000, ge=1, le=4000)
    levels: int = Field(5, ge=1, le=16)
    shrinkage: Fraction = 0.1
    rows: int = Field(256, ge=8, le=2048)


class LayoutSettings(BranchSettings):
    describes_products: ClassVar[bool] = False
    kind: Literal["layout"]
    cells: int = Field(300, ge=16, le=4096)  # about so many in a frame
    dimensions: int = Field(32, ge=4, le=512)
    rows: int = Field(32, ge=8, le=256)  # good images


class ColourSettings(BranchSettings):
    describes_products: ClassVar[bool] = False
    kind: Literal["colour"]
    materials: int = Field(8, ge=1, le=64)
    exposure: Fraction = 0.13  # the light's usual changes, as standard deviations of logarithms
    white_balance: Fraction = 0.05


class TaughtSettings(BranchSettings):
    kind: Literal["taught"]
    ridge: float = Field(0.3, gt=0)  # in units of the good patches' mean variance


class CollapseSettings(BranchSettings):
    """NC-TFAD. The defaults are the paper's, where it states them."""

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
