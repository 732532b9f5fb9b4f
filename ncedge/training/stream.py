"""One pass over good images: sort them into products, learn them, calibrate."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncedge.calibration.limits import doubtful
from ncedge.errors import ImageError, NcedgeError, name_some
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess, viewport
from ncedge.models.tensors import Tensors, concatenate, scope, take
from ncedge.progress import progress
from ncedge.training.discovery import FOUNDERS, MIN_IMAGES, Discovery
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.report import Report
from ncedge.training.selection import choose_branches

log = logging.getLogger(__name__)

_POOL_PATCHES = 36864  # held before they are learned: 64 frames of the default size
_MAX_POOL = 64


@dataclass
class _Waiting:
    path: Path
    tensors: Tensors  # one row: the embedding, and what `ProductMemory.learn` wants beside it
    doubt: str  # why the recipe rejected it before this update, if it did


class Stream:
    """Images wait in a bounded pool until it is clear which product they show."""

    def __init__(self, recipe: RecipeModel, new_products: bool = True) -> None:
        self._new_products = new_products
        self.recipe, self.config, self.report = recipe, recipe.config, Report()
        self._former = recipe.state() if recipe.products else None
        self._former_products = set(recipe.products)
        self._pool: list[_Waiting] = []
        self._capacity = int(np.clip(_POOL_PATCHES // np.prod(recipe.geometry.grid), FOUNDERS, _MAX_POOL))
        self._paths: dict[str, dict[int, Path]] = defaultdict(dict)  # by product and serial
        self._evicted: dict[str, list[tuple[Tensor, np.ndarray]]] = defaultdict(list)

    @torch.no_grad()
    def learn(self, paths: Sequence[Path]) -> Report:
        torch.manual_seed(self.config.seed + sum(product.images for product in self.recipe.products.values()))
        images, fresh = self._read(paths), 0
        batch_size = max(1, self._capacity // (2 if self.recipe.device.type == "cuda" else 16))
        if self.config.branch_networks:  # SAM3's attention alone takes gigabytes for each frame
            batch_size = 1
        while batch := list(islice(images, batch_size)):
            self._admit(batch)
            if (fresh := fresh + len(batch)) >= self._capacity:
                self._sort(last=False)
                fresh = 0
        self._sort(last=True)
        if not self.report.learned:
            raise NcedgeError(
                f"nothing was learned: a new product needs {FOUNDERS} similar, readable images"
                if self._former
                else f"training needs at least {MIN_IMAGES} readable images, and 100 or more for a good limit"
            )
        for learner in self.recipe.learners.values():
            learner.finish()
        for name, product in self.recipe.products.items():
            if name in self.report.learned or any(each.shared for each in self.recipe.learners.values()):
                self._calibrate(name, product)
        return self.report

    def _read(self, paths: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray, float]]:
        for path in progress(paths, "Learning"):
            try:
                pixels = read_image(path)
                frame = preprocess(pixels, self.recipe.geometry)
            except ImageError as error:
                log.warning("Left out %s: %s", path, error)
                self.report.unreadable.append(path)
                continue
            _, _, width, height = viewport(pixels.shape, self.recipe.geometry)
            yield path, frame, width / height

    def _admit(self, batch: list[tuple[Path, np.ndarray, float]]) -> None:
        paths, frame_list, aspects = zip(*batch, strict=True)
        frames, device = np.stack(frame_list), self.recipe.device
        embeddings = self.recipe.embed(frames)
        if not all(tensor.isfinite().all() for tensor in embeddings.values()):
            raise NcedgeError(f"the encoders give values that are not finite for {paths[0]}")
        for name, learner in self.recipe.learners.items():
            learner.observe(frames, scope(embeddings, name))
        images = embeddings | {
            "frame": torch.from_numpy(frames).to(device),
            "aspect": torch.tensor(aspects, device=device),
            "calibrates": torch.ones(len(paths), dtype=torch.bool, device=device),
        }
        for index, path in enumerate(paths):
            before = self._former and self.recipe.detector.judge(take(embeddings, [index]), self._former)
            doubt = ""
            if before and before["score"] > 1:
                doubt = "was an unknown product" if before["novelty"] > 1 else f"scored {float(before['score']):.2f}"
            self._pool.append(_Waiting(path, take(images, [index]), doubt))

    def _doubt(self, image: _Waiting) -> None:
        """Former rejects are learned, but they are no fair sample and must not raise the limit."""
        log.warning("%s %s until now; check that it is a good part", image.path, image.doubt)
        self.report.suspects.append(image.path)
        image.tensors["calibrates"] = torch.zeros_like(image.tensors["calibrates"])

    def _sort(self, last: bool) -> None:
        """Teach each product its waiting images. The rest wait on, unless time or room is up."""
        if not self._pool:
            return
        looks = torch.cat([image.tensors["descriptor"] for image in self._pool])
        discovery = Discovery(self.recipe, [image.path for image in self._pool], looks)
        if not self._new_products:
            discovery.claim_recognised()
        discovery.sort()
        if final := last or len(discovery.free) >= self._capacity:
            discovery.settle(sum(self.report.learned.values()), bool(self._former))
        groups = defaultdict(list)
        for image, owner in zip(self._pool, discovery.owners, strict=True):
            groups[owner].append(image)
        self._pool = groups.pop(None, [])
        for name, images in groups.items():
            if not self._new_products and name not in self._former_products:
                raise NcedgeError(
                    f"nothing was changed: {name_some([image.path for image in images])} would become a new product; "
                    "remove them, or allow new products"
                )
            self._teach(str(name), images)
        while final and self._pool:
            self.report.strays.append(self._pool.pop(0).path)
            log.warning("Left out %s: it is like no product with %d or more images", self.report.strays[-1], FOUNDERS)

    def _teach(self, name: str, images: list[_Waiting]) -> None:
        product = self.recipe.products[name]
        for image in images:
            if name not in self._former_products:
                self.report.new_products.setdefault(name, []).append(image.path)
            elif image.doubt:
                self._doubt(image)
        self._paths[name] |= dict(enumerate((image.path for image in images), start=product.images))
        evicted = product.learn(concatenate([image.tensors for image in images]))
        if len(evicted["origin"]):  # the last chance to see whether they look defective
            self._evicted[name].append((evicted["origin"][:, 0], product.held_out(evicted)))
        self.report.learned[name] = self.report.learned.get(name, 0) + len(images)

    def _weights(self, name: str, product: ProductMemory, raw: np.ndarray) -> np.ndarray:
        """Branch weights for a new product. After an update, only among those that the graph already has."""
        weights = np.array([branch.weight for branch in self.config.branches.values()])
        if self._former:
            weights *= (self._former["calibration.weight"] > 0).any(0).cpu().numpy()
        return choose_branches(self.recipe, name, product, raw, weights) if self.config.choose_branches else weights

    def _calibrate(self, name: str, product: ProductMemory) -> None:
        calibration_set = scope(product.tensors, "calibration_set")
        raw = product.held_out(calibration_set)
        floors = np.array([branch.floor for branch in self.recipe.detector.branches.values()])
        former = product.calibration()
        product.calibrate(raw, floors, self._weights(name, product, raw) if former is None else former.weight)
        if former and (latest := product.calibration()):
            ratios = former.score(raw, self.config.fusion.p) / np.maximum(latest.score(raw, self.config.fusion.p), 1e-9)
            self.report.limit_change[name] = float(np.median(ratios)) - 1

        serials, scores = zip((calibration_set["origin"][:, 0], raw), *self._evicted[name], strict=True)
        for serial in sorted(torch.cat(serials).cpu().numpy()[doubtful(np.concatenate(scores), floors)]):
            if path := self._paths[name].get(int(serial)):
                log.warning("%s looks defective; if it is, remove it and train again", path)
                self.report.suspects.append(path)
