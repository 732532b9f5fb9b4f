"""A model's manifest. docs/formats.md describes the files."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from ncedge.errors import NcedgeError
from ncedge.formats import version_1, version_2
from ncedge.formats.products import Geometry, Product
from ncedge.formats.storage import Manifest, Schema, drafting, read_manifest


class ModelFamily(Schema):
    """Products that share one input geometry."""

    geometry: Geometry
    products: tuple[Product, ...] = Field(min_length=1)


class ModelManifest(Manifest):
    KIND: ClassVar[str] = "ncedge model"
    FORMAT: ClassVar[int] = 3
    ncedge: str  # the release that wrote it
    preset: str
    config: dict[str, Any]  # the training settings, which training validates
    families: tuple[ModelFamily, ...] = Field(min_length=1)
    previous_families: tuple[ModelFamily, ...] = ()  # go with the part `previous-state`
    kinds: tuple[str, ...] = ()  # of defect, oldest first; a rollback keeps them, so that no number is given twice

    @classmethod
    def upgrade(cls, document: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
        return version_2.upgrade_manifest(version_1.upgrade_model(document) if version == 1 else document)

    @property
    def products(self) -> tuple[Product, ...]:
        return tuple(product for family in self.families for product in family.products)


def roll_back(folder: Path) -> ModelManifest:
    """Swap the model's state with its previous one, so that a second rollback redoes the update."""
    read_manifest(folder, ModelManifest)
    with drafting(folder) as draft:
        now = read_manifest(folder, ModelManifest)
        if "previous-state" not in now.parts:
            raise NcedgeError(f"{folder} has not been updated, so there is nothing to roll back")
        parts = now.parts | {"state": now.parts["previous-state"], "previous-state": now.parts["state"]}
        swapped = {"parts": parts, "families": now.previous_families, "previous_families": now.families}
        return draft.commit(now.model_copy(update=swapped))
