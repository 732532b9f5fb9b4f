"""The training settings, and what values they may take."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from ncedge.formats.products import Box, RegionFilter
from ncedge.formats.storage import Schema
from ncedge.settings import branches
from ncedge.settings.branches import PIXELS, BranchSettings, Fraction, Location, Name
from ncedge.settings.counting import COUNT, COUNTER, CountSettings

KINDS: dict[str, type[BranchSettings]] = {
    "collapse": branches.CollapseSettings,
    "colour": branches.ColourSettings,
    "count": CountSettings,
    "layout": branches.LayoutSettings,
    "memory": branches.MemorySettings,
    "set": branches.SetSettings,
    "taught": branches.TaughtSettings,
}
_RESERVED = ("calibration", "product")  # prefixes in the graph's inputs

Side = Annotated[int, Field(ge=32, le=4096)]


def _of_its_kind(given: Any) -> BranchSettings:
    if (kind := str(given.get("kind") or "") if isinstance(given, dict) else "") not in KINDS:
        if isinstance(given, dict) and "kind" in map(str.lower, map(str, given.keys() - {"kind"})):
            raise ValueError("letter case matters; write 'kind'")
        raise ValueError(f"a branch needs a `kind`, one of {', '.join(KINDS)}" + f", not {kind!r}" * bool(kind))
    return KINDS[kind].model_validate(given)


class Fusion(Schema):
    """The norm that fuses the branches, and the quantiles of good scores that put them on one scale."""

    p: float = Field(6, ge=1, le=32)
    quantile: float = Field(0.99, gt=0.5, le=1)
    median: Annotated[float, Field(gt=0, lt=1)] | None = None


class MarkedPiece(Schema):
    """An example of the pieces in a frame, written IMAGE:X,Y,W,H."""

    image: Location
    box: Box

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        image, _, box = given.rpartition(":")
        if not image or box.count(",") != 3:
            raise ValueError("expected IMAGE:X,Y,W,H")
        return {"image": image.strip(), "box": box.split(",")}


class Config(Schema):
    encoders: dict[Name, Location] = Field(min_length=1)
    branches: dict[Name, Annotated[SerializeAsAny[BranchSettings], BeforeValidator(_of_its_kind)]] = Field(min_length=1)
    fusion: Fusion = Fusion()
    region_filter: RegionFilter | None = None
    sharpen_map: bool = False
    patches: int = Field(576, ge=16, le=4096)
    zoom: float = Field(1, ge=1, le=4)
    size: tuple[Side, Side] | None = None
    background: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    roi: Box | None = None
    ignore: Location | None = None
    smallest_defect: Annotated[float, Field(ge=1)] | None = None
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None
    false_reject: float = Field(0.05, gt=0, le=0.5)
    max_products: int = Field(16, ge=1, le=256)
    product_distance: Fraction | None = None
    unknown_distance: Fraction | None = None
    calibration_images: int = Field(300, ge=8, le=2000)
    int8: bool = False
    set_aside: bool = False
    level_light: bool = False
    require_part: bool = False
    locate: bool = False
    free_pose: bool = False
    piece: MarkedPiece | None = None
    shared_input: bool = False
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _main_encoder_by_default(cls, given: Any) -> Any:
        with suppress(AttributeError, KeyError, StopIteration, TypeError):  # the fields' own checks say what is wrong
            main = {"encoder": next(iter(given["encoders"]))}
            return given | {"branches": {name: main | branch for name, branch in given["branches"].items()}}
        return given

    @model_validator(mode="after")
    def _branches_fit(self) -> "Config":
        for name, branch in self.branches.items():
            for wrong, problem in (
                (name in _RESERVED, "that name is reserved"),
                (
                    branch.encoder not in (*self.encoders, PIXELS),
                    f"its encoder {branch.encoder!r} is not one of {', '.join(self.encoders)}",
                ),
                (branch.zoomed and branch.scale < 1, "a branch that is zoomed takes no scale"),
                (branch.encoder == PIXELS and branch.kind != "set", f"a {branch.kind} branch cannot read {PIXELS}"),
                (branch.encoder == PIXELS and branch.depths != (1.0,), f"{PIXELS} has no depths"),
                (branch.kind == "count" and name != COUNT, f"there can be one counting branch, named {COUNT}"),
            ):
                if wrong:
                    raise ValueError(f"branches.{name}: {problem}")
        if not self.descriptor_depths:
            raise ValueError("some branch that is not zoomed must read an encoder")
        if taken := {PIXELS, *self.branch_networks} & self.encoders.keys():
            raise ValueError(f"no encoder may be named {min(taken)}")
        return self

    @property
    def counting(self) -> CountSettings | None:
        return branch if isinstance(branch := self.branches.get(COUNT), CountSettings) else None

    @property
    def readers(self) -> dict[str, BranchSettings]:
        """The branches that read an encoder. A taught one reads what the branches before it found."""
        return {name: branch for name, branch in self.branches.items() if branch.kind != "taught"}

    @property
    def used_encoders(self) -> dict[str, str]:
        """The encoders that some branch reads. The first is the main one, and sets the patch grid."""
        read = {branch.encoder for branch in self.readers.values()}
        return {name: source for name, source in self.encoders.items() if name in read}

    @property
    def branch_networks(self) -> dict[str, str]:
        """The network that counts by name, if one is needed. It comes with its tokenizer."""
        named = self.counting and any(concept.image is None for concept in self.counting.concepts)
        return {COUNTER: self.counting.counter} if self.counting and named else {}

    @property
    def descriptor_depths(self) -> dict[str, float]:
        """Where each view that is not zoomed describes a frame's product: at its deepest branch that may."""
        readers = [branch for branch in self.readers.values() if not branch.zoomed]
        readers.sort(key=lambda each: (each.view, each.describes_products, max(each.depths)))
        return {each.view: max(each.depths) for name in self.encoders for each in readers if each.encoder == name}

    @property
    def shares_input(self) -> bool:
        """Whether all products must have one family, since something is tied to the camera or learned across them."""
        across = any(branch.kind in ("collapse", "count") for branch in self.branches.values())
        return bool(self.shared_input or self.roi or self.ignore or self.size or self.piece or across)
