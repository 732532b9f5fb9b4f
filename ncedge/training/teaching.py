"""What a product's defects teach: their names, and a branch of their own, which must earn its place."""

from dataclasses import replace

import numpy as np
import torch
from scipy.stats import mannwhitneyu, norm
from torch import Tensor
from torch.nn import functional as F

from ncedge.calibration.limits import Calibration, upper_limit
from ncedge.models.branch import oddest
from ncedge.models.tensors import Tensors, concatenate, prefixed, scope
from ncedge.training.family import LearnedFamily
from ncedge.training.learning import set_limit
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Teaching

# By itself, the branch rejects at most these shares of the false-reject rate.
_OF_KEPT_IMAGES, _OF_A_NORMAL_TAIL = 1 / 4, 1 / 40
_CHANCE = 0.05  # at most, that the branch scores the defects above the good images by luck
_SHARPNESS = 6  # a defect with the score s counts as 1 / (1 + s⁶) of an escape, so that a near miss counts too
_LEAST_GAIN = 0.005  # of the defects, in those escapes


@torch.no_grad()
def teach(family: LearnedFamily, product: LearnedProduct, good: Tensors) -> tuple[LearnedProduct, Teaching]:
    """With what its defects teach. `good` is what the branches find in its kept images."""
    state, examples = family.state(product), zip(product.defects.cpu().numpy(), product.places, strict=True)
    seen = [examined(family, found_in(family, state, family.embed(frame[None])), place) for frame, place in examples]
    frames = [frame.tobytes() for frame in product.defects.cpu().numpy()]
    images = list(map(list(dict.fromkeys(frames)).index, frames))  # an image may show several kinds
    return teach_from(family, product, good, concatenate(seen), images)


def found_in(family: LearnedFamily, state: Tensors, embedding: Tensors) -> Tensors:
    """All that the branches before a taught one find in one frame."""
    found: Tensors = {}
    for name in family.config.readers:
        found |= prefixed(family.branches[name](scope(embedding, name), scope(state, name)), name)
    return found


def examined(family: LearnedFamily, found: Tensors, place: Tensor) -> Tensors:
    """The raw scores and oddest patches of a `bad` frame, and the oddest in its `marked` (H, W) bool place."""
    seen = {f"bad.{name}.raw": found[f"{name}.raw"] for name in family.config.readers}
    if not place.any():
        place = ~place
    elif place.sum() < (patch := family.geometry.patch) ** 2:  # a click may have missed by a little
        place = F.max_pool2d(place[None].float(), patch | 1, 1, patch // 2)[0]
    for name, branch in family.branches.items():
        if branch.oddest_width:
            patches, distances = found[f"{name}.patches"], found[f"{name}.distances"]
            inside = F.adaptive_max_pool2d(place[None].float(), branch.grid).flatten(1)
            seen |= prefixed(oddest(patches, distances, branch.oddest_count), f"bad.{name}")
            seen |= prefixed(oddest(patches, distances * inside, branch.oddest_count), f"marked.{name}")
    return seen


def teach_from(
    family: LearnedFamily, product: LearnedProduct, good: Tensors, seen: Tensors, images: list[int]
) -> tuple[LearnedProduct, Teaching]:
    """Each defect and each good image is judged by a branch that learned only the others. The limit does not move.

    `seen` is what was `examined` in each example, and `images` numbers their frames from 0.
    """
    product, p = set_limit(family, product, family.raw(good)), family.config.fusion.p
    kinds = [product.kinds.index(kind) if kind else -1 for kind in product.kinds]
    labels = {"image": torch.tensor(images, device=family.device), "kind": torch.tensor(kinds, device=family.device)}
    rows, count = seen | prefixed(good, "good") | prefixed(labels, "marked"), len(good["serial"])
    nothing = {f"{name}.raw": torch.zeros(len(images), device=family.device) for name in family.branches}
    raw, stores = np.vstack([family.raw(good), family.raw(nothing | scope(seen, "bad"))]), dict(product.stores)
    plain = calibration = product.calibration
    assert plain and calibration
    for column, (name, branch) in enumerate(family.branches.items()):
        if name not in family.config.readers:
            store = branch.learn({}, rows)
            if (left_out := store.pop("left_out", None)) is not None:
                raw[:, column] = left_out.cpu().numpy()
                if mannwhitneyu(raw[count:, column], raw[:count, column], alternative="greater").pvalue < _CHANCE:
                    calibration = _weighted(family, calibration, column, raw[:count, column], branch.config.weight)
            stores = {key: each for key, each in stores.items() if not key.startswith(f"{name}.")}
            stores |= prefixed(store, name)
    first = count + np.unique(images, return_index=True)[1]
    before, after = (each.score(raw, p) for each in (plain, calibration))
    used = _escapes(family, after[:count], after[first]) < _escapes(family, before[:count], before[first]) - _LEAST_GAIN
    if used:
        product = replace(product, calibration=calibration, scores=torch.tensor(after[:count]))
    missed, still_missed = (int((each[first] <= 1).sum()) for each in (before, after))
    added = int((after[:count] > 1).sum() - (before[:count] > 1).sum()) * family.geometry.pieces / count
    return replace(product, stores=stores), Teaching(len(first), missed, still_missed, used, added)


def _weighted(
    family: LearnedFamily, calibration: Calibration, column: int, good: np.ndarray, weight: float
) -> Calibration:
    """With a taught branch that reaches the limit only well above its `good` raw scores."""
    rate, own = _rate(family), np.arange(len(calibration.weight)) == column
    alarm = max(norm.isf(_OF_A_NORMAL_TAIL * rate), np.quantile(good, 1 - _OF_KEPT_IMAGES * rate))
    return replace(
        calibration,
        reference=np.where(own, alarm / calibration.limit, calibration.reference),
        exponent=np.where(own, 1, calibration.exponent),
        weight=np.where(own, weight, calibration.weight),
    )


def _escapes(family: LearnedFamily, good: np.ndarray, bad: np.ndarray) -> float:
    """At the usual rate of false rejects, so that a branch gains nothing by raising every score."""
    return float(np.mean(1 / (1 + (bad / upper_limit(good, _rate(family))) ** _SHARPNESS)))


def _rate(family: LearnedFamily) -> float:
    return family.config.false_reject / family.geometry.pieces
