"""What a few bad parts teach: weights for the branches, and a branch of their own. Both must earn their place."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ncedge.branches.origins import LeaveOut, unrelated_origin
from ncedge.calibration.limits import calibrate
from ncedge.models.tensors import Tensors, concatenate, prefixed, scope, take
from ncedge.training.encoding import pool_size
from ncedge.training.product import ProductMemory
from ncedge.training.recipe import RecipeModel
from ncedge.training.report import Lesson

_GOOD_FOLDS, _DEFECT_FOLDS = 4, 10
_MOST_LOWERED = 0.2  # of a branch's weight, so that it still finds the defects that nobody has seen
_CLEAR = 4  # standard deviations of the good images; a defect beyond this says no more about a branch
_SOFTNESS = 0.08  # of the logarithm of a score; a defect this near the limit counts as partly escaping
_LEAST_GAIN = 0.03  # of those soft escapes
_LEAST_ESCAPES = 0.005  # below this there is nothing to gain


@dataclass(frozen=True)
class Scored:
    """Images as the branches would see them without having learned them."""

    raw: np.ndarray  # (images, branches)
    oddest: Tensors  # of each memory in use: (images, k, F)

    def __getitem__(self, rows: np.ndarray) -> "Scored":
        return Scored(self.raw[rows], take(self.oddest, torch.from_numpy(rows)))


@dataclass(frozen=True)
class Plan:
    weights: np.ndarray  # (branches,)
    stores: Tensors  # of the branches that learn defects, by branch
    good_raw: np.ndarray  # (images, branches), each from a store that it had no share in


def teach_defects(recipe: RecipeModel, product: ProductMemory) -> Lesson:
    """Calibrate a product with its defects if they gain something, and otherwise as its good images alone would."""
    teacher = Teacher.of(recipe, product)
    lesson = teacher.examine(bad := score_frames(recipe, product, product.tensors["defects.frame"].cpu().numpy()))
    plan = teacher.plan(bad if lesson.used else None)
    product.tensors |= prefixed(plan.stores, "store") | {"untaught_weight": torch.tensor(product.untaught_weights())}
    places = product.tensors["calibration_set.origin"][:, 0].argsort().argsort().cpu().numpy()  # in the teacher's order
    product.calibrate(plan.good_raw[places], recipe.floors, plan.weights)
    return lesson


def score_frames(recipe: RecipeModel, product: ProductMemory, frames: np.ndarray) -> Scored:
    """(N, H, W, 3) frames that were not learned."""
    batches = np.array_split(frames, math.ceil(len(frames) / pool_size(recipe)))
    scored = [_score(recipe, product, concatenate([_unseen(recipe, frame) for frame in each])) for each in batches]
    return Scored(np.concatenate([each.raw for each in scored]), concatenate([each.oddest for each in scored]))


def _score(recipe: RecipeModel, product: ProductMemory, evidence: Tensors) -> Scored:
    branches = zip(recipe.detector.branches.items(), product.untaught_weights(), strict=True)
    sources = [name for (name, each), weight in branches if weight and each.oddest_width]
    return Scored(product.held_out(evidence), product.oddest(evidence, sources))


def _unseen(recipe: RecipeModel, frame: np.ndarray) -> Tensors:
    return recipe.embed(frame[None]) | {"origin": unrelated_origin(recipe.device)}


class Teacher:
    def __init__(self, recipe: RecipeModel, weights: np.ndarray, good: Scored, false_reject: float) -> None:
        """`weights` are the branches' from good images alone."""
        self._recipe, self._weights, self._good, self._false_reject = recipe, weights, good, false_reject
        branches = enumerate(recipe.config.branches.items())
        self._taught = {name: index for index, (name, each) in branches if each.learns_defects and good.oddest}

    @classmethod
    def of(cls, recipe: RecipeModel, product: ProductMemory) -> "Teacher":
        good = scope(product.tensors, "calibration_set")
        good = take(good, good["origin"][:, 0].argsort())  # so that neighbours in the stream share a fold
        return cls(recipe, product.untaught_weights(), _score(recipe, product, good), product.false_reject)

    def examine(self, bad: Scored) -> Lesson:
        """Judge each defect by a plan that was made from the others."""
        before = self.scores(self.plan(None), bad)
        after, folds = before.copy(), np.arange(len(before)) % _DEFECT_FOLDS
        for fold in np.unique(folds) if len(before) > 1 else ():
            after[folds == fold] = self.scores(self.plan(bad[folds != fold]), bad[folds == fold])
        old, new = (np.mean(1 / (1 + each ** (1 / _SOFTNESS))) for each in (before, after))
        escapes = int((before <= 1).sum()), int((after <= 1).sum())
        used = old > _LEAST_ESCAPES and new < (1 - _LEAST_GAIN) * old and escapes[1] <= escapes[0]
        return Lesson(len(before), *escapes, bool(used))

    def plan(self, bad: Scored | None) -> Plan:
        if bad is None:
            return Plan(self._weights, {}, self._good.raw)
        stores: Tensors = {}
        weights, raw = self._reweighed(bad.raw), self._good.raw.copy()
        folds = np.arange(len(raw)) * _GOOD_FOLDS // len(raw)
        for name, index in self._taught.items():
            learner = self._recipe.learners[name]
            stores |= prefixed(learner.study(self._good.oddest, bad.oddest), name)
            for fold in np.unique(folds):
                store = learner.study(self._good[folds != fold].oddest, bad.oddest)
                raw[folds == fold, index] = self._taught_raw(name, store, self._good[folds == fold])
            weights[index] = self._recipe.config.branches[name].weight
        return Plan(weights, stores, raw)

    def scores(self, plan: Plan, images: Scored) -> np.ndarray:
        """(images,) fused scores, with the limit at 1."""
        config, raw = self._recipe.config, images.raw.copy()
        for name, index in self._taught.items() if plan.stores else ():
            raw[:, index] = self._taught_raw(name, scope(plan.stores, name), images)
        calibration = calibrate(plan.good_raw, self._recipe.floors, plan.weights, config.fusion, self._false_reject)
        return calibration.score(raw, config.fusion.p)

    def _taught_raw(self, name: str, store: Tensors, images: Scored) -> np.ndarray:
        return self._recipe.learners[name].held_out(store, {}, images.oddest, LeaveOut(torch.empty(0))).cpu().numpy()

    def _reweighed(self, bad_raw: np.ndarray) -> np.ndarray:
        """Lower each optional branch by how much less clearly than the best one it sets the defects apart."""
        good, bad = (np.log(np.maximum(raw, self._recipe.floors)) for raw in (self._good.raw, bad_raw))
        clarity = ((bad - np.median(good, axis=0)) / (good.std(axis=0) + 1e-3)).clip(-1, _CLEAR).mean(0)
        optional = np.array([each.optional for each in self._recipe.config.branches.values()]) & (self._weights > 0)
        behind = 1 - (clarity / clarity[optional].max(initial=1e-3)).clip(0, 1)
        return self._weights * np.where(optional, 1 - _MOST_LOWERED * behind, 1)
