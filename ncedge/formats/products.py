"""What models and bundles both say about a product and its frames."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from ncedge.formats.locator import Locator
from ncedge.formats.storage import Schema

Offset = Annotated[int, Field(ge=0)]
Length = Annotated[int, Field(ge=1)]
Box = tuple[Offset, Offset, Length, Length]

MAX_DEFECTS = 64  # examples that a product keeps
_RARE_SLIP = 0.021  # one good image in 50


class Focus(Schema):
    """The box that holds the part, as left, right, top, bottom. What is around it is squeezed."""

    source: tuple[float, float, float, float]  # shares of the frame, or of its region of interest
    input: tuple[int, int, int, int]  # pixels of the model's input


class PixelFormat(Schema):
    """What the training images were like, to notice a camera that is set otherwise."""

    deep: bool  # false if they had 8 bits, so that nothing says how a 16-bit frame is scaled
    fewest_bits: Offset  # that the brightest pixel of a 16-bit frame needs
    colour: Literal["grey", "colour"] | None  # None if they differed


class Geometry(Schema):
    """How a frame becomes the graph's input. Sizes are (width, height) in pixels."""

    size: tuple[Length, Length]
    tile: tuple[Length, Length]  # what an encoder sees at once; equal to `size` without tiling
    patch: Length  # input pixels per cell of the anomaly map
    roi: Box | None = None
    focus: Focus | None = None
    bit_depth: int = Field(16, ge=8, le=16)  # bits in use in 16-bit frames
    light: Length | None = None  # the mean grey level at which the encoders see every frame
    zoom: float = Field(1, ge=1)  # zoomed branches see the input as it is, and the others this many times smaller
    pixel_format: PixelFormat | None = None
    locator: Locator | None = None  # None if no part is looked for

    @property
    def aligned(self) -> bool:
        """Whether the input is a piece that was cut out, in place of the frame."""
        return bool(self.locator and self.locator.aligned)

    @property
    def pieces(self) -> int:
        """How many share a good frame's chance of a false reject. Where their number varies, each is a part."""
        return (self.locator and self.locator.seen and self.locator.seen.count) or 1

    @property
    def coarse(self) -> "Geometry":
        """The sizes for the branches that are not zoomed."""
        size, tile = ([round(side / self.zoom) for side in sides] for sides in (self.size, self.tile))
        return Geometry(size=size, tile=tile, patch=round(self.patch / self.zoom))

    @property
    def grid(self) -> tuple[int, int]:
        """(rows, columns) of the anomaly map."""
        return self.size[1] // self.patch, self.size[0] // self.patch


class Baseline(Schema):
    """The (low, high) range of each thing that a station watches for drift."""

    exposure: tuple[float, float]
    focus: tuple[float, float]
    score: tuple[float, float]
    balance: tuple[float, float] | None = None


class Presence(Schema):
    """How a part stands out from a plain background."""

    background: tuple[float, float, float]  # RGB
    contrast: float  # the distance from it, in grey levels, beyond which a pixel shows the part
    least_share: float  # of the frame that the part covers in a good image


class Product(Schema):
    name: str
    images: int  # learned so far
    calibration_images: int
    false_reject: float
    aspect: tuple[float, float]  # least and greatest width / height among its images
    baseline: Baseline
    thumbnail: tuple[int, ...] = ()  # its usual colours on a coarse grid, to guess a frame's family
    presence: Presence | None = None  # None if it fills the frame
    good_scores: tuple[float, ...] = ()  # of the images that its limit rests on
    level: float | None = None  # the median of the map on a good part, with the trained limit at 1
    limit_factor: float = Field(1, gt=0)  # its limit, as a multiple of the one from training
    limit_origin: str = ""  # who set another limit, when and from what
    limit_set_by_hand: bool = False  # so that `false_reject` no longer describes it
    steady_counts: tuple[str, ...] = ()  # the things of which its good images all hold the same number
    defects: tuple[str, ...] = ()  # the kind of each example that it keeps, or ""; the order of the output `likeness`


class RegionFilter(Schema):
    """NC-TFAD's filter on the map (Eq. 27)."""

    high: float = Field(0.7, gt=0, lt=1)
    low: float = Field(0.2, gt=0, lt=1)
    keep: int = Field(4, ge=1, le=100)
    attenuation: float = Field(0.2, ge=0, le=1)
    steps: int = Field(56, ge=1, le=512)

    @model_validator(mode="after")
    def _low_is_below_high(self) -> "RegionFilter":
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


def is_steady(mean: Any, deviation: Any, least_deviation: float) -> Any:
    """Whether counts with these statistics over good images are one whole number, but for a rare slip."""
    return (abs(mean - mean.round()) <= _RARE_SLIP) & (deviation <= least_deviation + 1e-6)


def rounded_scores(scores: Iterable[float]) -> tuple[float, ...]:
    return tuple(sorted(round(float(score), 4) for score in scores))
