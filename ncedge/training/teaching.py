"""What a few bad parts teach: a branch of their own, which must earn its place."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ncedge.models.tensors import Tensors, concatenate, prefixed, scope, take
from ncedge.training.encoding import Encoded, pools
from ncedge.training.family import LearnedFamily
from ncedge.training.learning import evidence_of, set_limit
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Teaching

MAX_DEFECTS = 64  # frames that a product keeps; the newest stay
_AT_ONCE = 8  # frames
_GOOD_FOLDS, _DEFECT_FOLDS = 4, 10
_SOFTNESS = 0.08  # of the logarithm of a score; a defect this near the limit counts as partly escaping
_LEAST_GAIN = 0.005  # of the defects, in those soft escapes


def with_defects(family: LearnedFamily, product: LearnedProduct, images: Sequence[Encoded]) -> LearnedProduct:
    frames = [*product.defects, *(frame for pool in pools(family, images) for frame in pool["frame"])]
    distinct = {frame.cpu().numpy().tobytes(): frame for frame in frames}
    return replace(product, defects=torch.stack(list(distinct.values())[-MAX_DEFECTS:]))


def teach(family: LearnedFamily, product: LearnedProduct, good: Tensors) -> tuple[LearnedProduct, Teaching]:
    """Calibrated with its defects if they gain something. `good` is what the branches find in its kept images."""
    evidence = []
    for frames in product.defects.split(_AT_ONCE):
        pool = concatenate([family.embed(frame[None]) for frame in frames.cpu().numpy()])
        evidence.append(
            evidence_of(family, product, pool | {"serial": torch.full((len(frames),), -1).to(frames.device)})
        )
    return teach_from(family, product, good, family.held_out(product, concatenate(evidence)))


def teach_from(
    family: LearnedFamily, product: LearnedProduct, good: Tensors, bad: Tensors
) -> tuple[LearnedProduct, Teaching]:
    """Each defect is judged by a product that learned only the others."""
    plain = set_limit(family, product, family.raw(good))
    before = _scores(family, plain, bad)
    after, folds = before.copy(), np.arange(len(before)) % _DEFECT_FOLDS
    for own in (folds == fold for fold in np.unique(folds) if len(before) > 1):
        after[own] = _scores(family, _taught(family, product, good, take(bad, ~own)), take(bad, own))
    old, new = (np.mean(1 / (1 + each ** (1 / _SOFTNESS))) for each in (before, after))
    escapes = int((before <= 1).sum()), int((after <= 1).sum())
    used = bool(new < 0.97 * old - _LEAST_GAIN and escapes[1] <= escapes[0])
    return _taught(family, product, good, bad) if used else plain, Teaching(len(before), *escapes, used)


def _taught(family: LearnedFamily, product: LearnedProduct, good: Tensors, bad: Tensors) -> LearnedProduct:
    """Each good image sets the limit through a store that it had no share in."""

    def fitted(rows: Tensors) -> LearnedProduct:
        both, stores = concatenate([rows, bad]), dict(product.stores)
        for name in family.branches.keys() - family.config.readers.keys():
            stores |= prefixed(family.branches[name].learn({}, both | {"defective": both["serial"] < 0}), name)
        return replace(product, stores=stores)

    raw = family.raw(good)
    folds = good["serial"].argsort().argsort().cpu().numpy() * _GOOD_FOLDS // len(raw)  # neighbours share a fold
    for own in (folds == fold for fold in np.unique(folds)):
        raw[own] = _raw(family, fitted(take(good, ~own)), take(good, own))
    return set_limit(family, fitted(good), raw, taught=True)


def _raw(family: LearnedFamily, product: LearnedProduct, found: Tensors) -> np.ndarray:
    """(N, branches) raw scores, with those of the taught branches worked out again."""
    for name in family.branches.keys() - family.config.readers.keys():
        found = found | prefixed(family.branches[name].held_out(scope(product.stores, name), {}, found), name)
    return family.raw(found)


def _scores(family: LearnedFamily, product: LearnedProduct, found: Tensors) -> np.ndarray:
    assert product.calibration
    return product.calibration.score(_raw(family, product, found), family.config.fusion.p)
