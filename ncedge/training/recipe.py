"""A recipe in training: a frozen detector for one input geometry, and the products learned for it."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from ncedge.branches.learner import Tools
from ncedge.errors import NcedgeError, check_choice
from ncedge.formats.model import ModelRecipe
from ncedge.formats.products import Geometry
from ncedge.models.detector import Detector
from ncedge.models.encoders import patch_size, unit
from ncedge.models.tensors import Tensors, prefixed, scope
from ncedge.training.config import Config
from ncedge.training.product import ProductMemory, graph_state, radius
from ncedge.training.survey import Survey
from ncedge.training.synthetic import damage


def pick_device(name: str = "auto") -> torch.device:
    """CUDA where there is one, set to compute in full FP32 as the station's reference does."""
    check_choice("device", name, ("auto", "cuda", "cpu"))
    if name == "cuda" and not torch.cuda.is_available():
        raise NcedgeError("PyTorch finds no CUDA device")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class RecipeModel:
    def __init__(
        self,
        config: Config,
        geometry: Geometry,
        weights: Mapping[str, Path],
        ignored: np.ndarray | None,
        device: torch.device,
        scales: Tensors,
        descriptor_depths: Mapping[str, float] | None = None,
    ) -> None:
        self.config, self.geometry = config, geometry
        self.weights, self.ignored, self.device, self.scales = weights, ignored, device, scales
        self.detector = Detector(config, geometry, weights, ignored, scales, descriptor_depths).to(device)
        self.learners = {
            name: settings.learner(self.detector.branches[name], self._tools(name))
            for name, settings in config.branches.items()
        }
        self.products: dict[str, ProductMemory] = {}

    def _tools(self, name: str) -> Tools:
        return Tools(
            self.geometry, lambda frames: scope(self.embed(frames), name), lambda frame, rng: damage(frame, rng)[0]
        )

    def add_product(self, name: str, tensors: Tensors) -> ProductMemory:
        self.products[name] = ProductMemory(self.config, self.learners, tensors)
        return self.products[name]

    @property
    def floors(self) -> np.ndarray:
        return np.array([branch.floor for branch in self.detector.branches.values()])

    def state(self) -> Tensors:
        state = graph_state(list(self.products.values()))
        if light := self.geometry.light:  # an input, so that one engine serves any light
            state["product.light"] = torch.full_like(state["product.radius"], light)
        if self.config.sharpen_map:
            state["product.trained_limit"] = state["calibration.limit"].clone()
        return state

    def summary(self) -> ModelRecipe:
        products = tuple(product.summary(name) for name, product in self.products.items())
        return ModelRecipe(geometry=self.geometry, products=products)

    def branches_in_use(self) -> list[str]:
        """Those that some product gives a weight, and those that defects could give one without a new graph."""
        weights = torch.stack([product.tensors["calibration.weight"] for product in self.products.values()])
        used = list(compress(self.config.branches, (weights > 0).any(0).tolist()))
        teachable = any(self.detector.branches[name].oddest_width for name in used)
        return [
            name
            for name, branch in self.config.branches.items()
            if name in used or (teachable and branch.learns_defects)
        ]

    def pruned(self) -> tuple["RecipeModel", Tensors]:
        """A recipe without the branches that no product uses, nor their encoders, and the state for it."""
        state = self.state()
        branches = {name: self.config.branches[name] for name in self.branches_in_use()}
        used = [name in branches for name in self.config.branches]
        config = self.config.model_copy(update={"branches": branches})
        if all(used) or not config.descriptor_depths:
            return self, state
        lean = RecipeModel(
            config, self.geometry, self.weights, self.ignored, self.device, self.scales, self.detector.descriptor_depths
        )
        dropped = self.config.branches.keys() - branches.keys()
        state = {name: value for name, value in state.items() if dropped.isdisjoint(name.split(".")[:-1])}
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
        return self.detector.embed(torch.from_numpy(frames).to(self.device), self.geometry.light)

    def embed_lightly(self, frames: np.ndarray) -> Tensors:
        """Likewise, in the precision that learning needs."""
        embeddings = self.embed(frames)
        for name, learner in self.learners.items():
            embeddings |= prefixed(learner.lighten(scope(embeddings, name)), name)
        return embeddings

    @torch.no_grad()
    def predict(self, frames: np.ndarray, state: Tensors) -> dict[str, np.ndarray]:
        """What the exported graph must give for (N, H, W, 3) frames."""
        outputs = [self.detector.judge(self.embed(frame[None]), state) for frame in frames]
        return {name: torch.cat([output[name] for output in outputs]).cpu().numpy() for name in outputs[0]}


def fitting_recipe(
    images: Sequence[Path], config: Config, weights: Mapping[str, Path], device: torch.device, scales: Tensors
) -> RecipeModel:
    """A recipe that fits these images' geometry and has learned nothing yet."""
    survey = Survey(images)
    geometry = survey.geometry(config, patch_size(weights[next(iter(config.used_encoders))]))
    ignored = survey.ignored(Path(config.ignore), geometry) if config.ignore else None
    branches = {name: branch.fitted(geometry) for name, branch in config.branches.items()}
    if config.smallest_defect:  # every branch sees it at the input size, and a zoomed one would be the costliest
        branches = {name: each.model_copy(update={"scale": 1.0}) for name, each in branches.items() if not each.zoomed}
    return RecipeModel(config.model_copy(update={"branches": branches}), geometry, weights, ignored, device, scales)
