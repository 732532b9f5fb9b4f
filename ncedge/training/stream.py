"""One pass over good images for one recipe: learn them as they come, then calibrate."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncedge.calibration.limits import defective, doubtful, oddest_tenth
from ncedge.imaging.decoding import read_image
from ncedge.imaging.pixel_formats import admitting
from ncedge.models.tensors import Tensors, concatenate, scope
from ncedge.training.clutter import odd_on_the_part
from ncedge.training.encoding import Encoded, encode_files, encode_pixels, pool_size
from ncedge.training.lessons import teach_defects
from ncedge.training.poses import copies_needed, turned_copies
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.report import Report
from ncedge.training.selection import choose_branches

log = logging.getLogger(__name__)

_MOST_SET_ASIDE = 0.15  # of a stream's images; more are no slip in sorting, but were picked or are how parts vary
_USUAL = 0.9  # the quantile of the good images' scores up to which a patch of an odd image is remembered


class Stream:
    def __init__(self, recipe: RecipeModel, report: Report, images: int, keep_suspects: bool) -> None:
        """`images` is about how many will come. With `keep_suspects`, those that look defective are learned too."""
        self.recipe, self.config, self.report = recipe, recipe.config, report
        self._sets_aside = self.config.set_aside and not keep_suspects
        self._former = recipe.state() if recipe.products else None
        self._former_products = set(recipe.products)
        self._copies = (
            copies_needed(images + sum(each.images for each in recipe.products.values())) * self.config.free_pose
        )
        self._paths: dict[str, dict[int, Path]] = defaultdict(dict)  # by product and serial
        self._evicted: dict[str, list[tuple[Tensor, np.ndarray]]] = defaultdict(list)
        torch.manual_seed(seed := self.config.seed + sum(product.images for product in recipe.products.values()))
        self._rng = np.random.default_rng(seed)

    def read(self, paths: Sequence[Path]) -> Iterator[list[Encoded]]:
        """Encode images, and show them to the learners that need no products."""
        for batch in encode_files(self.recipe, paths, self.report, "Learning"):
            images = concatenate([image.tensors for image in batch])
            for name, learner in self.recipe.learners.items():
                learner.observe(images["frame"].cpu().numpy(), scope(images, name))
            yield batch

    def teach(self, name: str, images: list[Encoded]) -> None:
        product, rows = self.recipe.products[name], []
        for serial, image in enumerate(images, start=product.images):
            self._paths[name][serial] = image.path
            self.recipe.geometry = admitting(self.recipe.geometry, image.tensors["frame"][0].cpu().numpy())
            fair = name not in self._former_products or not self._was_rejected(image)
            poses = [image, *self._turned(image)]
            if poses[1:]:
                product.remember_look(torch.cat([pose.tensors["descriptor"] for pose in poses]))
            for pose in poses:  # the last one stands for the image in calibration
                marks = {"serial": serial, "stands": pose is poses[-1], "calibrates": fair and pose is poses[-1]}
                rows.append(pose.tensors | {k: torch.tensor([v], device=self.recipe.device) for k, v in marks.items()})
            if image is images[-1] or (poses[1:] and len(rows) >= pool_size(self.recipe)):
                self._learn(name, concatenate(rows))
                rows = []

    def _learn(self, name: str, images: Tensors) -> None:
        product = self.recipe.products[name]
        evicted = product.learn(images)
        if len(evicted["origin"]):  # the last chance to see whether they look defective
            self._evicted[name].append((evicted["origin"][:, 0], product.held_out(evicted)))

    def _turned(self, image: Encoded) -> list[Encoded]:
        if not self._copies:
            return []
        copies = turned_copies(read_image(image.path), self.recipe.geometry, self._copies, self._rng)
        return encode_pixels(self.recipe, image.path, copies)

    def _was_rejected(self, image: Encoded) -> bool:
        """Former rejects are learned, but they are no fair sample and must not raise the limit."""
        assert self._former
        before = self.recipe.detector.judge(image.tensors, self._former)
        if rejected := bool(before["score"] > 1):
            why = "was an unknown product" if before["novelty"] > 1 else f"scored {float(before['score']):.2f}"
            log.warning("%s %s until now; check that it is a good part", image.path, why)
            self.report.suspects.append(image.path)
        return rejected

    def finish(self) -> None:
        """Calibrate every product that has changed, and report on it."""
        if not self._paths:
            return
        for learner in self.recipe.learners.values():
            learner.finish()
        for name, product in self.recipe.products.items():
            if name in self._paths or any(each.shared for each in self.recipe.learners.values()):
                self._calibrate(name, product)
        for name, paths in self._paths.items():
            self.report.learned[name] = len(paths)
            if name not in self._former_products:
                self.report.new_products[name] = list(paths.values())

    def _weights(self, name: str, product: ProductMemory, raw: np.ndarray) -> np.ndarray:
        """Branch weights for a new product. After an update, only among those that the graph already has."""
        weights = np.array([branch.weight * (not branch.learns_defects) for branch in self.config.branches.values()])
        if self._former:
            weights *= (self._former["calibration.weight"] > 0).any(0).cpu().numpy()
        return choose_branches(self.recipe, name, product, raw, weights) if self.config.choose_branches else weights

    def _calibrate(self, name: str, product: ProductMemory) -> None:
        raw = self._scores_without_defects(name, product)
        if self._sets_aside and (odd := self._perhaps_faint_defects(name, product, raw)):
            product.distrust(odd, np.quantile(raw, _USUAL, axis=0))  # or they would vouch for later defects
            raw = product.held_out(scope(product.tensors, "calibration_set"))
        floors, former = self.recipe.floors, product.calibration()
        product.calibrate(
            raw, floors, self._weights(name, product, raw) if former is None else product.untaught_weights()
        )
        if "defects.frame" in product.tensors:  # what they teach depends on the memories, which have changed
            self.report.lessons[name] = teach_defects(self.recipe, product)
        if former and (latest := product.calibration()):
            ratios = former.score(raw, self.config.fusion.p) / np.maximum(latest.score(raw, self.config.fusion.p), 1e-9)
            self.report.limit_change[name] = float(np.median(ratios)) - 1

        for serial in self._new_among(name, raw, doubtful):
            if (path := self._paths[name][serial]) not in self.report.suspects:
                log.warning("%s looks defective; if it is, remove it and train again", path)
                self.report.suspects.append(path)

    def _scores_without_defects(self, name: str, product: ProductMemory) -> np.ndarray:
        """The calibration set's (images, branches) held-out scores, once images that look defective are forgotten.

        Defects that are alike vouch for each other, so forgetting one can expose the next.
        """
        paths = self._paths.get(name, {})
        allowance = _MOST_SET_ASIDE * len(paths) * self._sets_aside
        while True:
            raw = product.held_out(scope(product.tensors, "calibration_set"))
            odd = {serial: paths[serial] for serial in self._new_among(name, raw, defective)}
            if len(odd) > allowance or not (found := odd_on_the_part(self.recipe, product, odd)):
                return raw
            allowance -= len(found)
            product.forget(found)
            for path in map(paths.pop, found):
                log.warning("Left out %s: it looks defective", path)
                self.report.set_aside.append(path)
                self.report.suspects[:] = [each for each in self.report.suspects if each != path]

    def _perhaps_faint_defects(self, name: str, product: ProductMemory, raw: np.ndarray) -> list[int]:
        """The serials of the oddest images. Not former rejects or picked images, which were added to be learned."""
        paths = self._paths.get(name, {})
        odd = {n: paths[n] for n in self._new_among(name, raw, oddest_tenth) if paths[n] not in self.report.suspects}
        return odd_on_the_part(self.recipe, product, odd) if len(odd) <= _MOST_SET_ASIDE * len(paths) else []

    def _new_among(self, name: str, raw: np.ndarray, rule: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> list[int]:
        """The serials of this stream's images that a rule picks. `raw` holds the calibration set's scores."""
        calibrating = self.recipe.products[name].tensors["calibration_set.origin"][:, 0]
        serials, scores = zip((calibrating, raw), *self._evicted[name], strict=True)
        picked = torch.cat(serials).cpu().numpy()[rule(np.concatenate(scores), self.recipe.floors)]
        return sorted(self._paths.get(name, {}).keys() & set(picked.astype(int).tolist()))
