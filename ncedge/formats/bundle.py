"""A bundle's manifest: all that a station needs to know. docs/formats.md describes the files."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from ncedge.formats import version_1, version_2
from ncedge.formats.products import Geometry, Length, Product, RegionFilter
from ncedge.formats.storage import MANIFEST, Draft, Manifest, Schema

Axis = Literal["structural", "logical"]
PRECISIONS = ("fp32", "fp16", "int8")  # of graphs


class BranchInfo(Schema):
    """What the runtime may make of one of the graph's branch scores."""

    name: str
    axis: Axis
    local: bool = False  # the map shows what it found, so a small region can account for its score
    echoes: bool = False  # it answers to local damage too, so beside a structural alarm it says nothing of its axis
    finds: str = ""  # the reason for a reject that it leads, if the axis does not say it
    outputs: tuple[str, ...] = ()  # graph outputs of its own
    counts: tuple[str, ...] = ()  # the names of the things in the output `counts`
    veto: bool = False  # a wrong count of a steady thing rejects the part, whatever its score


class BundleFamily(Schema):
    """One graph, and the products that it judges."""

    geometry: Geometry
    graph_key: str  # equal keys mean equal graphs, whatever has been learned
    branches: tuple[BranchInfo, ...] = Field(min_length=1)  # in the order of the graph's scores
    products: tuple[Product, ...] = Field(min_length=1)


class BundleManifest(Manifest):
    KIND: ClassVar[str] = "ncedge bundle"
    FORMAT: ClassVar[int] = 3
    ncedge: str  # the release that wrote it
    preset: str
    model: str  # the checksum of the model it came from
    families: tuple[BundleFamily, ...] = Field(min_length=1)
    norm: float = Field(ge=1)  # the p of the p-norm that fuses the branches
    region_filter: RegionFilter | None = None
    max_products: Length  # that an engine has room for
    precision: Literal["fp32", "fp16", "int8"]  # the lowest allowed; fp16 allows BF16 on a CPU too
    quantised: bool = False  # the encoders round to 8 bits, even in the FP32 graph
    batch: Length = 1
    review: float | None = Field(None, gt=0, lt=1)
    min_region: int = Field(0, ge=0)
    kinds: tuple[str, ...] = ()  # of defect that were taught, oldest first; a PLC gets a kind's place, from 1
    standalone: str | None = None  # its self-contained file, as a path from the bundle's folder

    @classmethod
    def upgrade(cls, document: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
        return version_2.upgrade_bundle(
            version_1.upgrade_bundle(document, folder) if version == 1 else document, folder
        )

    @property
    def products(self) -> tuple[Product, ...]:
        return tuple(product for family in self.families for product in family.products)


def role_in(family: int, role: str) -> str:
    """The name of a family's part among a bundle's."""
    return f"{role}-{family + 1}" if family else role


def training_notes(folder: Path, manifest: BundleManifest) -> dict[str, Any]:
    """The settings that a bundle's model was trained with. They are for people: no verdict depends on them."""
    if manifest.stored_format == 1:
        return json.loads((folder / MANIFEST).read_bytes())["config"]
    return json.loads((folder / manifest.parts["notes"].path).read_bytes())


def write_training_notes(draft: Draft, settings: dict[str, Any]) -> None:
    with draft.part("notes", ".json") as path:
        path.write_text(json.dumps(settings, indent=1))
