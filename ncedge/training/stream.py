"""One pass over good images: sort them into products, learn them, calibrate."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncedge.calibration.limits import suspects
from ncedge.errors import ImageError, NcedgeError
from ncedge.models.tensors import Tensors, concatenate, scope, take
from ncedge.progress import progress
from ncedge.runtime.images import read_image
from ncedge.runtime.preprocessing import preprocess, viewport
from ncedge.training.model import Model
from ncedge.training.product import ProductMemory

log = logging.getLogger(__name__)

MIN_IMAGES = 3  # for any limit at all
FOUNDERS = 5  # similar images that make a new product
_POOL_PATCHES = 36864  # held before they are learned: 64 frames of the default size
_MAX_POOL = 64
_MAX_STRAYS = 0.1  # of the images; any more, and the product simply varies that much
_ROLE_FOLDERS = {"good", "ok", "normal", "train", "validation", "images", "data"}


@dataclass
class Report:
    learned: dict[str, int] = field(default_factory=dict)  # images, by product
    unreadable: list[Path] = field(default_factory=list)
    strays: list[Path] = field(default_factory=list)
    suspects: list[Path] = field(default_factory=list)


@dataclass
class _Waiting:
    path: Path
    tensors: Tensors  # one row: the embedding, and what `ProductMemory.learn` wants beside it


class Stream:
    """Images wait in a bounded pool until it is clear which product they show."""

    def __init__(self, model: Model) -> None:
        self.model, self.config, self.report = model, model.config, Report()
        self._former = model.state() if model.products else None
        self._pool: list[_Waiting] = []
        self._capacity = int(np.clip(_POOL_PATCHES // np.prod(model.geometry.grid), FOUNDERS, _MAX_POOL))
        self._paths: dict[str, dict[int, Path]] = defaultdict(dict)  # by product and serial
        self._evicted: dict[str, list[tuple[Tensor, np.ndarray]]] = defaultdict(list)

    @torch.no_grad()
    def learn(self, paths: Sequence[Path]) -> Report:
        torch.manual_seed(self.config.seed + sum(product.images for product in self.model.products.values()))
        images, fresh = self._read(paths), 0
        batch_size = max(1, self._capacity // (2 if self.model.device.type == "cuda" else 16))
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
            "calibrates": torch.tensor(self._passed_before(paths, embeddings), device=device),
        }
        self._pool += [_Waiting(path, take(images, [index])) for index, path in enumerate(paths)]

    def _passed_before(self, paths: Sequence[Path], embeddings: Tensors) -> list[bool]:
        """Former rejects are learned, but they are no fair sample and must not raise the limit."""
        passed = [True] * len(paths)
        for index, path in enumerate(paths if self._former else []):
            before = self.model.detector.judge(take(embeddings, [index]), self._former or {})
            if before["score"] > 1 and before["novelty"] <= 1:
                log.warning("%s scored %.2f until now; check that it is a good part", path, before["score"])
                self.report.suspects.append(path)
                passed[index] = False
        return passed

    def _sort(self, last: bool) -> None:
        """Hand waiting images to their products, founding new ones where several look alike."""
        if not self._pool:
            return
        looks = torch.cat([image.tensors["descriptor"] for image in self._pool])
        owners: list[str | None] = [None] * len(looks)
        reach = self.config.product_distance or 2.0
        while True:
            self._claim(looks, owners, reach)
            free = [index for index, owner in enumerate(owners) if owner is None]
            if not free:
                break
            alike = (1 - looks[free] @ looks[free].T <= reach).sum(1)
            first = not self.model.products and (last or len(free) >= self._capacity)
            if alike.max() < FOUNDERS and not (first and len(free) >= MIN_IMAGES):
                break
            founder = free[int(alike.argmax())]
            owners[founder] = self._found(self._pool[founder].path, looks[founder, None])

        seen = sum(self.report.learned.values()) + len(looks)
        if self.model.products and (last or len(free) >= self._capacity):
            too_few = len(self.report.learned.keys() | set(owners) - {None}) == 0
            varied = len(free) > max(1, _MAX_STRAYS * seen) or len(looks) - len(free) < MIN_IMAGES <= len(looks)
            if varied and not (too_few and last):
                self._claim(looks, owners, 2.0)
        for name in dict.fromkeys(filter(None, owners)):
            self._teach(name, [image for image, owner in zip(self._pool, owners, strict=True) if owner == name])
        self._pool = [image for image, owner in zip(self._pool, owners, strict=True) if owner is None]
        if self.model.products and (last or len(self._pool) >= self._capacity):
            for image in self._pool:
                log.warning("Left out %s: it looks like another product", image.path)
                self.report.strays.append(image.path)
            self._pool = []

    def _claim(self, looks: Tensor, owners: list[str | None], reach: float) -> None:
        """Give free images to the nearest product within reach, which then reaches further."""
        products = self.model.products
        while products and (free := [index for index, owner in enumerate(owners) if owner is None]):
            distance, nearest = torch.stack([p.distance(looks[free]) for p in products.values()]).min(0)
            if distance.min() > reach:
                return
            for number, (name, product) in enumerate(products.items()):
                claimed = [free[i] for i in ((nearest == number) & (distance <= reach)).nonzero()[:, 0]]
                product.remember_look(looks[claimed])
                for index in claimed:
                    owners[index] = name

    def _found(self, path: Path, look: Tensor) -> str:
        """Start a product, named after the folder that its first image is in."""
        if len(self.model.products) >= self.config.max_products:
            raise NcedgeError(
                f"{path} starts product number {len(self.model.products) + 1}, but max_products is "
                f"{self.config.max_products}; raise it or product_distance in the settings, and train again"
            )
        folders = (folder.name for folder in path.resolve().parents if folder.name.lower() not in _ROLE_FOLDERS)
        stem = re.sub(r"[^\w .-]", "_", next(folders, "")) or "product"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name not in self.model.products)
        self.model.add_product(name, {"exemplars": look})
        return name

    def _teach(self, name: str, images: list[_Waiting]) -> None:
        product = self.model.products[name]
        self._paths[name] |= dict(enumerate((image.path for image in images), start=product.images))
        evicted = product.learn(concatenate([image.tensors for image in images]))
        if len(evicted["origin"]):  # the last chance to see whether they look defective
            self._evicted[name].append((evicted["origin"][:, 0], product.held_out(evicted)))
        self.report.learned[name] = self.report.learned.get(name, 0) + len(images)

    def _calibrate(self, name: str, product: ProductMemory) -> None:
        ledger = scope(product.tensors, "ledger")
        raw = product.held_out(ledger)
        floors = np.array([branch.floor for branch in self.model.detector.branches.values()])
        weights = np.array([branch.weight for branch in self.config.branches.values()])
        product.calibrate(raw, floors, weights)

        serials, scores = zip((ledger["origin"][:, 0], raw), *self._evicted[name], strict=True)
        for serial in sorted(torch.cat(serials).cpu().numpy()[suspects(np.concatenate(scores), floors)]):
            if path := self._paths[name].get(int(serial)):
                log.warning("%s looks defective; if it is, remove it and train again", path)
                self.report.suspects.append(path)
