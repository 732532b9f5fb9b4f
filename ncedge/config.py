"""The training settings, and what values they may take. docs/configuration.md describes them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from ncedge.storage import Record

PIXELS = "pixels"  # an encoder that is always there
COUNT, COUNTER = "count", "counter"  # the counting branch, and its text-prompted network
_RESERVED = ("calibration", "product")  # prefixes in the graph's inputs


def _slashes(path: str) -> str:
    if not path.isprintable():
        raise ValueError("write a path with backslashes in single quotes or none, not in double quotes")
    return path.replace("\\", "/")


Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}$")]
Location = Annotated[str, Field(min_length=1), AfterValidator(_slashes)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Depths = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=8)]
Side = Annotated[int, Field(ge=32, le=4096)]
Offset = Annotated[int, Field(ge=0)]
Length = Annotated[int, Field(ge=1)]
Box = tuple[Offset, Offset, Length, Length]


class _Branch(Record):
    weight: Fraction = 1.0


class MemoryConfig(_Branch):
    """Distance from each patch to a coreset of good patches."""

    kind: Literal["memory"]
    encoder: Name
    depths: Depths
    rows: int = Field(4096, ge=16, le=65536)
    dimensions: Annotated[int, Field(ge=8, le=4096)] | None = None
    top: Fraction = 0.01


class SetConfig(_Branch):
    """Distance from a frame's whitened set descriptor to the nearest good one."""

    kind: Literal["set"]
    encoder: Name
    depths: Depths = (1.0,)
    pooling: Literal["histogram", "max"] = "histogram"
    projections: int = Field(1000, ge=1, le=4000)
    levels: int = Field(5, ge=1, le=16)
    shrinkage: Fraction = 0.1
    rows: int = Field(256, ge=8, le=2048)


class CollapseConfig(_Branch):
    """NC-TFAD. The defaults are the paper's, where it states them."""

    kind: Literal["collapse"]
    encoder: Name
    depths: Depths = (1.0,)
    batch: int = Field(64, ge=2, le=4096)  # half of it synthetic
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


class Concept(Record):
    """A thing to count, written NAME for a text prompt or NAME=IMAGE:X,Y,W,H for a marked example."""

    name: str = Field(min_length=1, max_length=100)
    image: Location | None = None
    box: Box | None = None
    extent: tuple[Fraction, Fraction] | None = None  # the box's share of the input; training fills it in

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        name, marked, example = given.partition("=")
        image, _, box = example.rpartition(":")
        if marked and not (image and box.count(",") == 3):
            raise ValueError("expected NAME or NAME=IMAGE:X,Y,W,H")
        return {"name": name.strip()} | ({"image": image.strip(), "box": box.split(",")} if marked else {})

    @model_validator(mode="after")
    def _image_has_box(self) -> "Concept":
        if (self.image is None) != (self.box is None):
            raise ValueError("an example needs both an image and a box")
        return self


class CountConfig(_Branch):
    """Deviation of instance counts from the usual ones."""

    kind: Literal["count"]
    encoder: Name
    depths: Depths = (1.0,)
    concepts: tuple[Concept, ...] = Field(min_length=1, max_length=16)
    counter: Location = "facebook/sam3"
    max_instances: int = Field(64, ge=2, le=1024)
    reliability_scale: Fraction = 0.25  # the paper's v₀
    deviation_floor: Fraction = 0.3  # the paper's τ

    @field_validator("concepts")
    @classmethod
    def _marked_first(cls, concepts: tuple[Concept, ...]) -> tuple[Concept, ...]:
        if len({concept.name for concept in concepts}) < len(concepts):
            raise ValueError("each concept needs a name of its own")
        return tuple(sorted(concepts, key=lambda concept: concept.image is None))


BRANCH_KINDS = (MemoryConfig, SetConfig, CollapseConfig, CountConfig)
BranchConfig = Annotated[MemoryConfig | SetConfig | CollapseConfig | CountConfig, Field(discriminator="kind")]


class RegionFilterConfig(Record):
    high: float = Field(0.7, gt=0, lt=1)
    low: float = Field(0.2, gt=0, lt=1)
    keep: int = Field(4, ge=1, le=100)
    attenuation: float = Field(0.2, ge=0, le=1)
    steps: int = Field(56, ge=1, le=512)

    @model_validator(mode="after")
    def _low_is_below_high(self) -> "RegionFilterConfig":
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class FusionConfig(Record):
    p: float = Field(6, ge=1, le=32)
    quantile: float = Field(0.99, gt=0.5, le=1)
    median: Annotated[float, Field(gt=0, lt=1)] | None = None


class Config(Record):
    encoders: dict[Name, Location] = Field(min_length=1)
    branches: dict[Name, BranchConfig] = Field(min_length=1)
    fusion: FusionConfig = FusionConfig()
    region_filter: RegionFilterConfig | None = None
    patches: int = Field(576, ge=16, le=4096)
    size: tuple[Side, Side] | None = None
    background: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    choose_branches: bool = False
    roi: Box | None = None
    ignore: Location | None = None
    smallest_defect: Annotated[float, Field(ge=1)] | None = None
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None
    false_reject: float = Field(0.01, gt=0, le=0.5)
    max_products: int = Field(16, ge=1, le=256)
    product_distance: Fraction | None = None
    calibration_images: int = Field(300, ge=8, le=2000)
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _branches_have_encoders(self) -> "Config":
        for name, branch in self.branches.items():
            if name in _RESERVED:
                raise ValueError(f"branches.{name}: that name is reserved")
            if branch.encoder == PIXELS and (branch.kind, branch.depths) != ("set", (1.0,)):
                raise ValueError(f"branches.{name}: only a set branch with no depths can read {PIXELS}")
            if branch.encoder not in (*self.encoders, PIXELS):
                raise ValueError(
                    f"branches.{name}.encoder: {branch.encoder!r} is not one of {', '.join(self.encoders)}"
                )
        if not self.used_encoders or {PIXELS, COUNTER} & self.encoders.keys():
            raise ValueError(f"some branch must read an encoder, and none may be named {PIXELS} or {COUNTER}")
        if any((name == COUNT) != (branch.kind == "count") for name, branch in self.branches.items()):
            raise ValueError(f"the counting branch, and no other, is named {COUNT}")
        return self

    @property
    def counting(self) -> CountConfig | None:
        branch = self.branches.get(COUNT)
        return branch if isinstance(branch, CountConfig) else None

    @property
    def pretrained(self) -> dict[str, str]:
        """Every pretrained network that is needed, the main encoder first."""
        counting = self.counting
        prompted = counting and any(concept.image is None for concept in counting.concepts)
        return self.used_encoders | ({COUNTER: counting.counter} if counting and prompted else {})

    @property
    def used_encoders(self) -> dict[str, str]:
        """The encoders that some branch reads. The first is the main one, and sets the patch grid."""
        read = {branch.encoder for branch in self.branches.values()}
        return {name: source for name, source in self.encoders.items() if name in read}
