"""A model in memory and on disk: its settings, its pretrained networks and its families."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_tensors
from safetensors.torch import save

from ncedge import __version__
from ncedge.datasets.examples import read_example
from ncedge.datasets.masks import read_mask
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import MANIFEST, drafting, read_manifest
from ncedge.formats.version_2 import upgrade_settings, upgrade_state
from ncedge.imaging.decoding import encode_image
from ncedge.models.encoders import patch_size
from ncedge.models.tensors import Tensors, prefixed, scope
from ncedge.models.weights import copy_weights, fetch
from ncedge.settings.config import Config
from ncedge.settings.counting import COUNT
from ncedge.settings.loading import validate_config
from ncedge.training.family import LearnedFamily, Networks
from ncedge.training.locating import choose_locator
from ncedge.training.product import LearnedProduct
from ncedge.training.quantising import choose_scales
from ncedge.training.survey import Survey
from ncedge.training.teaching import teach

SET_ASIDE = "set-aside"  # the role of the contact sheet among a model's parts


@dataclass
class TrainedModel:
    preset: str
    config: Config
    networks: Networks
    families: list[LearnedFamily] = field(default_factory=list)  # they share the ignored area
    manifest: ModelManifest | None = None  # of the folder that it was loaded from
    kinds: tuple[str, ...] = ()  # of defect, oldest first

    @classmethod
    def blank(cls, preset: str, config: Config, device: torch.device) -> "TrainedModel":
        weights = {name: fetch(source) for name, source in config.used_encoders.items()}
        weights |= {name: fetch(source, tokenizer=True) for name, source in config.branch_networks.items()}
        return cls(preset, config, Networks(weights, choose_scales(config, weights) if config.int8 else {}, device))

    def new_family(self, images: Sequence[Path]) -> LearnedFamily:
        """One that has learned nothing, at the geometry that fits these images."""
        survey, config = Survey(images), self.config
        locator = choose_locator(images, config, survey.viewport(config))
        patch = patch_size(self.networks.weights[next(iter(config.used_encoders))])
        geometry = survey.geometry(config, patch, locator)
        if config.counting:  # the size of each marked example shapes the graph
            settings = config.model_dump()
            for typed, concept in zip(settings["branches"][COUNT]["concepts"], config.counting.concepts, strict=True):
                if concept.image and concept.box:
                    typed["extent"] = read_example(concept.name, concept.image, concept.box, geometry)[1][2:]
            self.config = validate_config(settings)
        ignored = survey.ignored(Path(config.ignore), geometry) if config.ignore else None
        return LearnedFamily(self.config, geometry, ignored, self.networks)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "TrainedModel":
        manifest = read_manifest(folder, ModelManifest)
        config = validate_config(upgrade_settings(manifest.config), folder / MANIFEST)
        paths = {role: folder / part.path for role, part in manifest.parts.items()}
        weights = {role.removeprefix("encoder-"): p for role, p in paths.items() if role.startswith("encoder-")}
        networks = Networks(weights, load_tensors(paths["scales"]) if "scales" in paths else {}, device)
        model, ignored = (
            cls(manifest.preset, config, networks, [], manifest, manifest.kinds),
            read_mask(paths["ignore"]) if "ignore" in paths else None,
        )
        state = {k: torch.tensor(v, device=device) for k, v in upgrade_state(load_file(paths["state"])).items()}
        for number, stored in enumerate(manifest.families):
            model.families.append(family := LearnedFamily(config, stored.geometry, ignored, networks))
            for index, product in enumerate(stored.products):
                own = scope(state, f"{number}.product.{index}")
                family.products[product.name] = LearnedProduct.from_tensors(product.name, product.defects, own)
            for name, branch in family.branches.items():
                branch.shared = scope(state, f"{number}.shared.{name}")
            for name, learned in family.products.items():
                if any(key.endswith(".direction") for key in learned.stores):  # as format 2 was taught
                    family.products[name] = teach(family, learned, family.held_out(learned, learned.kept))[0]
        return model

    def save(self, folder: Path, contact_sheet: np.ndarray | None = None) -> ModelManifest:
        files = {("state", ".safetensors"): save({name: each.contiguous() for name, each in self._state().items()})}
        if contact_sheet is not None:
            files[SET_ASIDE, ".jpg"] = encode_image(contact_sheet, ".jpg")
        if self.networks.scales:
            files["scales", ".safetensors"] = save(self.networks.scales)
        if (ignored := self.families[0].ignored) is not None and not self.manifest:
            files["ignore", ".png"] = encode_image(255 * ignored.view(np.uint8), ".png")
        with drafting(folder) as draft:
            if self.manifest:
                draft.parts = self.manifest.parts | {"previous-state": self.manifest.parts["state"]}
                draft.parts.pop(SET_ASIDE, None)
            for name, source in () if self.manifest else self.networks.weights.items():
                with draft.part(f"encoder-{name}") as path:
                    copy_weights(source, path)
            for (role, suffix), data in files.items():
                with draft.part(role, suffix) as path:
                    path.write_bytes(data)
            manifest = ModelManifest(
                parts=draft.parts,
                ncedge=__version__,
                preset=self.preset,
                config=self.config.model_dump(mode="json"),
                families=tuple(family.summary() for family in self.families),
                previous_families=self.manifest.families if self.manifest else (),
                kinds=self.kinds,
            )
            return draft.commit(manifest)

    def _state(self) -> Tensors:
        state: Tensors = {}
        for number, family in enumerate(self.families):
            for index, product in enumerate(family.products.values()):
                state |= prefixed(product.tensors(), f"{number}.product.{index}")
            for name, branch in family.branches.items():
                state |= prefixed(branch.shared, f"{number}.shared.{name}")
        return state
