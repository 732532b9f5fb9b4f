"""The training settings, and what values they may take. docs/configuration.md describes them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny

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
