"""What a model and a bundle say about themselves. docs/formats.md describes the files."""

from typing import ClassVar, Literal

from pydantic import Field

from ncedge.config import Box, Config, Length
from ncedge.storage import Manifest, Record


class Focus(Record):
    """The box that holds the part, as left, right, top, bottom. What is around it is squeezed."""

    source: tuple[float, float, float, float]  # shares of the frame, or of its region of interest
    input: tuple[int, int, int, int]  # pixels of the model's input


class Geometry(Record):
    """How a frame becomes the graph's input. Sizes are (width, height) in pixels."""

    size: tuple[Length, Length]
    tile: tuple[Length, Length]  # what an encoder sees at once; equal to `size` without tiling
    patch: Length  # input pixels per cell of the anomaly map
    roi: Box | None = None
    focus: Focus | None = None
    bit_depth: int = Field(16, ge=8, le=16)  # bits in use in 16-bit frames

    @property
    def grid(self) -> tuple[int, int]:
        """(rows, columns) of the anomaly map."""
        return self.size[1] // self.patch, self.size[0] // self.patch


class Baseline(Record):
    """The (low, high) range of each thing that a station watches for drift."""

    exposure: tuple[float, float]
    focus: tuple[float, float]
    score: tuple[float, float]


class Product(Record):
    name: str
    images: int  # learned so far
    calibration_images: int
    false_reject: float
    aspect: tuple[float, float]  # least and greatest width / height among its images
    baseline: Baseline


class _Described(Manifest):
    ncedge: str  # the release that wrote it
    preset: str
    config: Config
    geometry: Geometry
    products: tuple[Product, ...] = Field(min_length=1)


class ModelManifest(_Described):
    KIND: ClassVar[str] = "ncedge model"
    FORMAT: ClassVar[int] = 1
    previous_products: tuple[Product, ...] = ()  # go with the part `previous-state`


class BundleManifest(_Described):
    KIND: ClassVar[str] = "ncedge bundle"
    FORMAT: ClassVar[int] = 1
    model: str  # the checksum of the model it came from
    graph_key: str  # equal keys mean equal graphs, whatever has been learned
    branches: dict[str, Literal["structural", "logical"]]  # in the order of the graph's scores
    precision: Literal["fp32", "fp16"]  # the lowest allowed; fp16 allows BF16 on a CPU too
    batch: Length = 1
    review: float | None = Field(None, gt=0, lt=1)
    min_region: int = Field(0, ge=0)
