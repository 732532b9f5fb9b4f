"""The training settings, and what values they may take. docs/configuration.md describes them."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from ncedge.branches.registry import KINDS
from ncedge.branches.settings import BranchSettings
from ncedge.formats.products import Box
from ncedge.models.settings import DetectorSettings, Fraction, Location, Name

Side = Annotated[int, Field(ge=32, le=4096)]


def _of_its_kind(given: Any) -> BranchSettings:
    if isinstance(given, BranchSettings):
        return given
    if not isinstance(given, dict) or str(given.get("kind")) not in KINDS:
        raise ValueError(f"a branch needs a `kind`, one of {', '.join(KINDS)}")
    return KINDS[given["kind"]].model_validate(given)


class Config(DetectorSettings):
    branches: dict[Name, Annotated[SerializeAsAny[BranchSettings], BeforeValidator(_of_its_kind)]] = Field(min_length=1)
    patches: int = Field(576, ge=16, le=4096)
    zoom: float = Field(1, ge=1, le=4)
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
    int8: bool = False
    set_aside: bool = False
    level_light: bool = False
    require_part: bool = False
    free_pose: bool = False
    shared_input: bool = False
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _main_encoder_by_default(cls, given: Any) -> Any:
        with suppress(AttributeError, KeyError, StopIteration, TypeError):  # the fields' own checks say what is wrong
            main = {"encoder": next(iter(given["encoders"]))}
            return given | {"branches": {name: main | branch for name, branch in given["branches"].items()}}
        return given

    @property
    def shares_input(self) -> bool:
        """Whether all products must have one recipe, since something is tied to the camera or learned across them."""
        tied = self.roi or self.ignore or self.size or any(branch.spans_products for branch in self.branches.values())
        return self.shared_input or bool(tied)
