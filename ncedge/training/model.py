"""A model in memory and on disk: its settings, its pretrained networks and its recipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save

from ncedge import __version__
from ncedge.branches.origins import widened_origins
from ncedge.datasets.masks import read_mask
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import MANIFEST, Draft, drafting, read_manifest
from ncedge.formats.version_1 import upgrade_tensor_name
from ncedge.imaging.decoding import encode_image
from ncedge.models.tensors import Tensors, prefixed, scope
from ncedge.models.weights import copy_weights
from ncedge.training.config import Config
from ncedge.training.config_files import validate_config
from ncedge.training.recipe import RecipeModel, fitting_recipe

SET_ASIDE = "set-aside"  # the role of the contact sheet among a model's parts


@dataclass
class TrainedModel:
    preset: str
    recipes: list[RecipeModel]  # they share the settings, the networks and the ignored area
    manifest: ModelManifest | None = None  # of the folder that it was loaded from

    @property
    def config(self) -> Config:
        return self.recipes[0].config

    @property
    def product_names(self) -> list[str]:
        return [name for recipe in self.recipes for name in recipe.products]

    def blank_recipe(self, images: Sequence[Path]) -> RecipeModel:
        """A further recipe with this model's networks, at the geometry that fits these images."""
        first = self.recipes[0]
        return fitting_recipe(images, self.config, first.weights, first.device, first.scales)

    def add(self, new: RecipeModel) -> None:
        """Add a recipe, or only its products where another has the same input and branches."""
        for recipe in self.recipes:
            if recipe.geometry == new.geometry and recipe.branches_in_use() == new.branches_in_use():
                for name, product in new.products.items():
                    recipe.add_product(name, product.tensors)
                return
        self.recipes.append(new)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "TrainedModel":
        manifest = read_manifest(folder, ModelManifest)
        config = validate_config(manifest.config, f"{folder / MANIFEST}: ")
        paths = {role: folder / part.path for role, part in manifest.parts.items()}
        weights = {role.removeprefix("encoder-"): p for role, p in paths.items() if role.startswith("encoder-")}
        ignored = read_mask(paths["ignore"]) if "ignore" in paths else None
        scales = load_file(paths["scales"]) if "scales" in paths else {}
        tensors = {upgrade_tensor_name(k): v for k, v in load_file(paths["state"], device=str(device)).items()}
        tensors |= {
            name: widened_origins(value) for name, value in tensors.items() if name.endswith((".origin", ".origins"))
        }
        recipes = []
        for number, stored in enumerate(manifest.recipes):
            recipes.append(recipe := RecipeModel(config, stored.geometry, weights, ignored, device, scales))
            for index, product in enumerate(stored.products):
                recipe.add_product(product.name, scope(tensors, f"recipe.{number}.product.{index}"))
            for name, learner in recipe.learners.items():
                learner.shared = scope(tensors, f"recipe.{number}.shared.{name}")
        return cls(manifest.preset, recipes, manifest)

    def save(self, folder: Path, contact_sheet: np.ndarray | None = None) -> ModelManifest:
        """Write the model. One that was loaded from `folder` keeps its former state for a rollback."""
        with drafting(folder) as draft:
            if self.manifest:
                draft.parts = self.manifest.parts | {"previous-state": self.manifest.parts["state"]}
            else:
                self._write_frozen_parts(draft)
            draft.parts.pop(SET_ASIDE, None)
            if contact_sheet is not None:
                with draft.part(SET_ASIDE, ".jpg") as path:
                    path.write_bytes(encode_image(contact_sheet, ".jpg"))
            with draft.part("state", ".safetensors") as path:
                path.write_bytes(save({name: tensor.contiguous() for name, tensor in self._tensors().items()}))
            manifest = ModelManifest(
                parts=draft.parts,
                ncedge=__version__,
                preset=self.preset,
                config=self.config.model_dump(mode="json"),
                recipes=tuple(recipe.summary() for recipe in self.recipes),
                previous_recipes=self.manifest.recipes if self.manifest else (),
            )
            return draft.commit(manifest)

    def _write_frozen_parts(self, draft: Draft) -> None:
        for name, source in self.recipes[0].weights.items():
            with draft.part(f"encoder-{name}") as path:
                copy_weights(source, path)
        if scales := self.recipes[0].scales:
            with draft.part("scales", ".safetensors") as path:
                path.write_bytes(save(scales))
        if (ignored := self.recipes[0].ignored) is not None:
            with draft.part("ignore", ".png") as path:
                path.write_bytes(encode_image(255 * ignored.view(np.uint8), ".png"))

    def _tensors(self) -> Tensors:
        tensors: Tensors = {}
        for number, recipe in enumerate(self.recipes):
            for index, product in enumerate(recipe.products.values()):
                tensors |= prefixed(product.tensors, f"recipe.{number}.product.{index}")
            for name, learner in recipe.learners.items():
                tensors |= prefixed(learner.shared, f"recipe.{number}.shared.{name}")
        return tensors
