"""A model's manifest. docs/formats.md describes the files."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from ncedge.errors import NcedgeError
from ncedge.formats import version_1
from ncedge.formats.products import Geometry, Product
from ncedge.formats.storage import Manifest, Schema, drafting, read_manifest


class ModelRecipe(Schema):
    """Products that share one input geometry."""

    geometry: Geometry
    products: tuple[Product, ...] = Field(min_length=1)


class ModelManifest(Manifest):
    KIND: ClassVar[str] = "ncedge model"
    FORMAT: ClassVar[int] = 2
    ncedge: str  # the release that wrote it
    preset: str
    config: dict[str, Any]  # the training settings, which training validates
    recipes: tuple[ModelRecipe, ...] = Field(min_length=1)
    previous_recipes: tuple[ModelRecipe, ...] = ()  # go with the part `previous-state`

    @classmethod
    def upgrade(cls, document: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
        return version_1.upgrade_model(document)

    @property
    def products(self) -> tuple[Product, ...]:
        return tuple(product for recipe in self.recipes for product in recipe.products)


def roll_back(folder: Path) -> ModelManifest:
    """Swap the model's state with its previous one, so that a second rollback redoes the update."""
    read_manifest(folder, ModelManifest)
    with drafting(folder) as draft:
        now = read_manifest(folder, ModelManifest)
        if "previous-state" not in now.parts:
            raise NcedgeError(f"{folder} has not been updated, so there is nothing to roll back")
        parts = now.parts | {"state": now.parts["previous-state"], "previous-state": now.parts["state"]}
        swapped = {"parts": parts, "recipes": now.previous_recipes, "previous_recipes": now.recipes}
        return draft.commit(now.model_copy(update=swapped))
