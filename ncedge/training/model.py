"""A model: a frozen detector and what has been learned for it, in memory and on disk."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save

from ncedge import __version__
from ncedge.config import PIXELS, Config
from ncedge.errors import NcedgeError
from ncedge.manifests import Geometry, ModelManifest
from ncedge.models.collapse import Collapse
from ncedge.models.counting import Counting
from ncedge.models.detector import Detector
from ncedge.models.encoders import unit
from ncedge.models.patch_memory import PatchMemory
from ncedge.models.tensors import Tensors, prefixed, scope
from ncedge.models.weights import copy_weights
from ncedge.runtime.images import encode_image, read_mask
from ncedge.storage import drafting, read_manifest
from ncedge.training.collapse_learner import CollapseLearner
from ncedge.training.count_learner import CountLearner
from ncedge.training.learner import Learner
from ncedge.training.memory_learner import MemoryLearner
from ncedge.training.product import ProductMemory, graph_state, radius
from ncedge.training.set_learner import SetLearner


def pick_device(name: str = "auto") -> torch.device:
    """CUDA where there is one, set to compute in full FP32 as the station's reference does."""
    if name == "cuda" and not torch.cuda.is_available():
        raise NcedgeError("PyTorch finds no CUDA device")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Model:
    def __init__(
        self,
        preset: str,
        config: Config,
        geometry: Geometry,
        weights: Mapping[str, Path],
        ignored: np.ndarray | None,
        device: torch.device,
        descriptor_depths: Mapping[str, float] | None = None,
    ) -> None:
        self.preset, self.config, self.geometry = preset, config, geometry
        self.weights, self.ignored, self.device = weights, ignored, device
        self.detector = Detector(config, geometry, weights, ignored, descriptor_depths).to(device)
        self.learners = {name: self._learner(name) for name in config.branches}
        self.products: dict[str, ProductMemory] = {}
        self.manifest: ModelManifest | None = None  # of the folder that it was loaded from

    def _learner(self, name: str) -> Learner:
        branch: Any = self.detector.branches[name]
        if isinstance(branch, Collapse):
            return CollapseLearner(branch, lambda frames: self.embed(frames)[f"{name}.summary"])
        if isinstance(branch, Counting):
            return CountLearner(branch, self.geometry, lambda frames: self.embed(frames)[f"{name}.tokens"])
        return MemoryLearner(branch) if isinstance(branch, PatchMemory) else SetLearner(branch)

    def add_product(self, name: str, tensors: Tensors) -> ProductMemory:
        self.products[name] = ProductMemory(self.config, self.learners, tensors)
        return self.products[name]

    def state(self) -> Tensors:
        return graph_state(list(self.products.values()))

    def pruned(self) -> tuple["Model", Tensors]:
        """A model without the branches that no product uses, nor their encoders, and the state for it."""
        state = self.state()
        used = (state["calibration.weight"] > 0).any(0)
        branches = dict(compress(self.config.branches.items(), used.tolist()))
        if used.all() or all(branch.encoder == PIXELS for branch in branches.values()):
            return self, state
        config = self.config.model_copy(update={"branches": branches})
        lean = Model(
            self.preset, config, self.geometry, self.weights, self.ignored, self.device, self.detector.descriptor_depths
        )
        state = {k: v for k, v in state.items() if k.partition(".")[0] in (*branches, "calibration", "product")}
        for name in ("reference", "exponent", "weight"):
            state[f"calibration.{name}"] = state[f"calibration.{name}"][:, used]
        # Descriptors lose the part that came from an encoder which no longer runs.
        depths = self.detector.descriptor_depths
        parts = state["product.exemplars"].split(
            [self.detector.encoders[k].widths[d] for k, d in depths.items()], dim=2
        )
        kept = [part for name, part in zip(depths, parts, strict=True) if name in lean.detector.descriptor_depths]
        if len(kept) < len(parts):
            state["product.exemplars"] = unit(torch.cat(kept, dim=2))
            state["product.radius"] = torch.stack([radius(each, config) for each in state["product.exemplars"]])
        return lean, state

    @torch.no_grad()
    def embed(self, frames: np.ndarray) -> Tensors:
        """Embeddings of (N, H, W, 3) uint8 RGB frames."""
        return self.detector.embed(torch.from_numpy(frames).to(self.device))

    @torch.no_grad()
    def predict(self, frames: np.ndarray, state: Tensors) -> dict[str, np.ndarray]:
        """What the exported graph must give for (N, H, W, 3) frames."""
        outputs = [self.detector.judge(self.embed(frame[None]), state) for frame in frames]
        return {name: torch.cat([output[name] for output in outputs]).cpu().numpy() for name in outputs[0]}

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Model":
        manifest = read_manifest(folder, ModelManifest)
        paths = {role: folder / part.path for role, part in manifest.parts.items()}
        weights = {role.removeprefix("encoder-"): p for role, p in paths.items() if role.startswith("encoder-")}
        ignored = read_mask(paths["ignore"]) if "ignore" in paths else None
        model = cls(manifest.preset, manifest.config, manifest.geometry, weights, ignored, device)
        tensors = load_file(paths["state"], device=str(device))
        for index, product in enumerate(manifest.products):
            model.add_product(product.name, scope(tensors, f"product.{index}"))
        for name, learner in model.learners.items():
            learner.shared = scope(tensors, f"shared.{name}")
        model.manifest = manifest
        return model

    def save(self, folder: Path) -> ModelManifest:
        """Write the model. One that was loaded from `folder` keeps its former state for a rollback."""
        tensors: Tensors = {}
        for index, product in enumerate(self.products.values()):
            tensors |= prefixed(product.tensors, f"product.{index}")
        for name, learner in self.learners.items():
            tensors |= prefixed(learner.shared, f"shared.{name}")
        with drafting(folder) as draft:
            if self.manifest:
                draft.parts = self.manifest.parts | {"previous-state": self.manifest.parts["state"]}
            else:
                for name, source in self.weights.items():
                    with draft.part(f"encoder-{name}") as path:
                        copy_weights(source, path)
                if self.ignored is not None:
                    with draft.part("ignore", ".png") as path:
                        path.write_bytes(encode_image(255 * self.ignored.view(np.uint8), ".png"))
            with draft.part("state", ".safetensors") as path:
                path.write_bytes(save({name: tensor.contiguous() for name, tensor in tensors.items()}))
            manifest = ModelManifest(
                parts=draft.parts,
                ncedge=__version__,
                preset=self.preset,
                config=self.config,
                geometry=self.geometry,
                products=tuple(product.summary(name) for name, product in self.products.items()),
                previous_products=self.manifest.products if self.manifest else (),
            )
            return draft.commit(manifest)
