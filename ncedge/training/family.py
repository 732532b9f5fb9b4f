"""A family: the products that share one input geometry, and so one detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from ncedge.branches.registry import BRANCHES
from ncedge.formats.model import ModelFamily
from ncedge.formats.products import Geometry, Presence, Product, is_steady, rounded_scores
from ncedge.imaging.vitals import baseline, vitals
from ncedge.locating.presence import learn_presence
from ncedge.models.detector import Detector
from ncedge.models.tensors import Tensors, pad_rows, prefixed, scope
from ncedge.settings.config import Config
from ncedge.training.product import LearnedProduct

EXEMPLARS = 64  # descriptors by which a product is recognised


@dataclass(frozen=True)
class Networks:
    """The pretrained networks of a model."""

    weights: Mapping[str, Path]  # the folder of each
    scales: Tensors  # of those that compute in INT8
    device: torch.device


def for_branch(tensors: Tensors, branch: str) -> Tensors:
    """One branch's share of embeddings or evidence."""
    return scope(tensors, branch) | {name: tensors[name] for name in ("serial", "frame") if name in tensors}


class LearnedFamily:
    def __init__(self, config: Config, geometry: Geometry, ignored: np.ndarray | None, networks: Networks) -> None:
        self.config, self.geometry, self.ignored, self.device = config, geometry, ignored, networks.device
        self.detector = Detector(config, geometry, networks.weights, ignored, networks.scales, BRANCHES).to(self.device)
        self.branches = self.detector.branches
        self.floors = np.array([branch.floor for branch in self.branches.values()])
        self.products: dict[str, LearnedProduct] = {}

    @torch.no_grad()
    def embed(self, frames: np.ndarray) -> Tensors:
        """Embeddings of (N, H, W, 3) uint8 RGB frames."""
        return self.detector.embed(torch.from_numpy(frames).to(self.device), self.geometry.light)

    @torch.no_grad()
    def predict(self, frames: np.ndarray, state: Tensors) -> dict[str, np.ndarray]:
        """What the exported graph must give for (N, H, W, 3) frames."""
        outputs = [self.detector.judge(self.embed(frame[None]), state) for frame in frames]
        return {name: torch.cat([output[name] for output in outputs]).cpu().numpy() for name in outputs[0]}

    def held_out(self, product: LearnedProduct, evidence: Tensors, only: Sequence[str] = ()) -> Tensors:
        """What each branch, or `only` these, finds in some images, had each not been learned."""
        found = {"serial": evidence["serial"]}
        for name, branch in ((name, self.branches[name]) for name in only or self.branches):
            given = for_branch(evidence, name) if name in self.config.readers else found
            found |= prefixed(branch.held_out(scope(product.stores, name), for_branch(product.kept, name), given), name)
        return found

    def raw(self, found: Tensors) -> np.ndarray:
        """The (N, branches) raw scores among what `held_out` gave."""
        scores = [found[key] for name in self.branches if (key := f"{name}.raw") in found]
        return torch.stack(scores, dim=1).double().cpu().numpy()

    def state(self, *products: LearnedProduct) -> Tensors:
        """The graph's inputs other than the image, in the order of their names. By default, for all products."""
        states = [self._state_of(product) for product in products or self.products.values()]
        return {name: torch.stack([state[name].to(self.device) for state in states]) for name in sorted(states[0])}

    def _state_of(self, product: LearnedProduct) -> Tensors:
        assert product.calibration
        state = {f"calibration.{name}": torch.tensor(each).float() for name, each in vars(product.calibration).items()}
        known = {"exemplars": pad_rows(product.exemplars, EXEMPLARS), "radius": product.radius(self.config)}
        if self.geometry.light:  # an input, so that one engine serves any light
            known["light"] = torch.tensor(float(self.geometry.light))
        if self.config.sharpen_map:
            known["trained_limit"] = state["calibration.limit"]
        for name, branch in self.branches.items():
            state |= prefixed(branch.state(scope(product.stores, name), for_branch(product.kept, name)), name)
        return state | prefixed(known, "product")

    def counts(self, product: LearnedProduct) -> dict[str, np.ndarray]:
        """Of each thing that is counted, the number in each of the product's kept images."""
        if not (counting := self.config.counting):
            return {}
        kept = for_branch(product.kept, "count")
        found = self.branches["count"].held_out(scope(product.stores, "count"), kept, kept)["counts"].cpu().numpy()
        return {concept.name: seen for concept, seen in zip(counting.concepts, found.T, strict=True)}

    def presence(self, product: LearnedProduct) -> Presence | None:
        return learn_presence(product.samples["frame"].cpu().numpy()) if self.config.require_part else None

    def summary(self) -> ModelFamily:
        return ModelFamily(geometry=self.geometry, products=tuple(map(self.describe, self.products.values())))

    def describe(self, product: LearnedProduct) -> Product:
        """What a manifest says of a product. A new one has no scores until its limit is set."""
        frames, counts = product.samples["frame"].cpu().numpy(), self.counts(product)
        spread = self.config.counting.deviation_floor if self.config.counting else 0
        return Product(
            name=product.name,
            images=product.images,
            calibration_images=len(product.scores),
            false_reject=self.config.false_reject,
            aspect=product.aspect.tolist(),
            baseline=baseline(map(vitals, frames), np.array(product.scores.tolist() or [1.0])),
            thumbnail=product.thumbnail.float().round().int().tolist(),
            presence=self.presence(product),
            level=float(product.level) if product.level.numel() else None,
            good_scores=rounded_scores(product.scores.tolist()),
            steady_counts=tuple(compress(counts, (is_steady(n.mean(), n.std(), spread) for n in counts.values()))),
            defects=product.kinds,
        )
