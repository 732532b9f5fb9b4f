"""One pass over good images: sort them into products, learn them, calibrate."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncedge.calibration.limits import doubtful
from ncedge.config import COUNTER
from ncedge.errors import ImageError, NcedgeError
from ncedge.models.tensors import Tensors, concatenate, scope, take
from ncedge.progress import progress
from ncedge.runtime.images import read_image
from ncedge.runtime.preprocessing import preprocess, viewport
from ncedge.training.discovery import FOUNDERS, MIN_IMAGES, Discovery
from ncedge.training.model import Model
from ncedge.training.product import ProductMemory
from ncedge.training.selection import choose_branches

log = logging.getLogger(__name__)

_POOL_PATCHES = 36864  # held before they are learned: 64 frames of the default size
_MAX_POOL = 64


@dataclass
class Report:
    learned: dict[str, int] = field(default_factory=dict)  # images, by product
    limit_change: dict[str, float] = field(default_factory=dict)  # as a share, for products learned before
    unreadable: list[Path] = field(default_factory=list)
    strays: list[Path] = field(default_factory=list)
    suspects: list[Path] = field(default_factory=list)


@dataclass
class _Waiting:
    path: Path
    tensors: Tensors  # one row: the embedding, and what `ProductMemory.learn` wants beside it
    unknown: bool  # of no product, to the model before this update


class Stream:
    """Images wait in a bounded pool until it is clear which product they show."""

    def __init__(self, model: Model) -> None:
        self.model, self.config, self.report = model, model.config, Report()
        self._former = model.state() if model.products else None
        self._former_products = set(model.products)
        self._pool: list[_Waiting] = []
        self._capacity = int(np.clip(_POOL_PATCHES // np.prod(model.geometry.grid), FOUNDERS, _MAX_POOL))
        self._paths: dict[str, dict[int, Path]] = defaultdict(dict)  # by product and serial
        self._evicted: dict[str, list[tuple[Tensor, np.ndarray]]] = defaultdict(list)

    @torch.no_grad()
    def learn(self, paths: Sequence[Path]) -> Report:
        torch.manual_seed(self.config.seed + sum(product.images for product in self.model.products.values()))
        images, fresh = self._read(paths), 0
        batch_size = max(1, self._capacity // (2 if self.model.device.type == "cuda" else 16))
        if COUNTER in self.config.pretrained:  # SAM3's attention alone takes gigabytes for each frame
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
        for learner in self.model.learners.values():
            learner.finish()
        for name, product in self.model.products.items():
            if name in self.report.learned or any(each.shared for each in self.model.learners.values()):
                self._calibrate(name, product)
        return self.report

    def _read(self, paths: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray, float]]:
        for path in progress(paths, "Learning"):
            try:
                pixels = read_image(path)
                frame = preprocess(pixels, self.model.geometry)
            except ImageError as error:
                log.warning("Left out %s: %s", path, error)
                self.report.unreadable.append(path)
                continue
            _, _, width, height = viewport(pixels.shape, self.model.geometry)
            yield path, frame, width / height

    def _admit(self, batch: list[tuple[Path, np.ndarray, float]]) -> None:
        paths, frame_list, aspects = zip(*batch, strict=True)
        frames, device = np.stack(frame_list), self.model.device
        embeddings = self.model.embed(frames)
        if not all(tensor.isfinite().all() for tensor in embeddings.values()):
            raise NcedgeError(f"the encoders give values that are not finite for {paths[0]}")
        for name, learner in self.model.learners.items():
            learner.observe(frames, scope(embeddings, name))
        images = embeddings | {
            "frame": torch.from_numpy(frames).to(device),
            "aspect": torch.tensor(aspects, device=device),
            "calibrates": torch.ones(len(paths), dtype=torch.bool, device=device),
        }
        for index, path in enumerate(paths):
            before = self._former and self.model.detector.judge(take(embeddings, [index]), self._former)
            self._pool.append(image := _Waiting(path, take(images, [index]), bool(before and before["novelty"] > 1)))
            if before and before["score"] > 1 and not image.unknown:
                self._doubt(image, f"scored {float(before['score']):.2f}")

    def _doubt(self, image: _Waiting, why: str) -> None:
        """Former rejects are learned, but they are no fair sample and must not raise the limit."""
        log.warning("%s %s until now; check that it is a good part", image.path, why)
        self.report.suspects.append(image.path)
        image.tensors["calibrates"] = torch.zeros_like(image.tensors["calibrates"])

    def _sort(self, last: bool) -> None:
        """Teach each product its waiting images. The rest wait on, unless time or room is up."""
        if not self._pool:
            return
        looks = torch.cat([image.tensors["descriptor"] for image in self._pool])
        discovery = Discovery(self.model, [image.path for image in self._pool], looks)
        discovery.sort()
        if final := last or len(discovery.free) >= self._capacity:
            discovery.settle(sum(self.report.learned.values()), bool(self._former))
        groups = defaultdict(list)
        for image, owner in zip(self._pool, discovery.owners, strict=True):
            groups[owner].append(image)
        self._pool = groups.pop(None, [])
        for name, images in groups.items():
            self._teach(str(name), images)
        while final and self._pool:
            self.report.strays.append(self._pool.pop(0).path)
            log.warning("Left out %s: it is like no product with %d or more images", self.report.strays[-1], FOUNDERS)

    def _teach(self, name: str, images: list[_Waiting]) -> None:
        product = self.model.products[name]
        for image in images:
            if image.unknown and name in self._former_products:
                self._doubt(image, "was an unknown product")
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
        return choose_branches(self.model, name, product, raw, weights) if self.config.choose_branches else weights

    def _calibrate(self, name: str, product: ProductMemory) -> None:
        ledger = scope(product.tensors, "ledger")
        raw = product.held_out(ledger)
        floors = np.array([branch.floor for branch in self.model.detector.branches.values()])
        former = product.calibration()
        product.calibrate(raw, floors, self._weights(name, product, raw) if former is None else former.weight)
        if former and (latest := product.calibration()):
            ratios = former.score(raw, self.config.fusion.p) / np.maximum(latest.score(raw, self.config.fusion.p), 1e-9)
            self.report.limit_change[name] = float(np.median(ratios)) - 1

        serials, scores = zip((ledger["origin"][:, 0], raw), *self._evicted[name], strict=True)
        for serial in sorted(torch.cat(serials).cpu().numpy()[doubtful(np.concatenate(scores), floors)]):
            if path := self._paths[name].get(int(serial)):
                log.warning("%s looks defective; if it is, remove it and train again", path)
                self.report.suspects.append(path)
