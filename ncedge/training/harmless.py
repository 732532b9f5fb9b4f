"""Learning that one place of an image is good, while the rest of it may be anything."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.models.encoders import Features
from ncedge.models.tensors import prefixed, scope, take
from ncedge.training.family import LearnedFamily, for_branch
from ncedge.training.product import LearnedProduct

_HALO = 1.5  # patches, over which an encoder sees the place clearly
_SHIFTS = ((0, 0), (0.4, 0.15), (-0.15, 0.4), (-0.3, -0.3))  # patches; the next one will not lie on the same cells


def with_harmless(
    family: LearnedFamily, product: LearnedProduct, frame: np.ndarray, place: np.ndarray, defects: np.ndarray
) -> LearnedProduct:
    """It learns good parts whose features at the (H, W) bool `place` are the frame's, short of its marked `defects`."""
    patch, detector, light = family.geometry.patch, family.detector, family.geometry.light
    wide = (_around(place, _HALO * patch) & ~_around(defects, _HALO * patch)).astype(np.float32)
    stores, hosts = dict(product.stores), torch.randperm(len(product.samples["serial"]))
    for shift, host in zip(_SHIFTS, hosts.tolist(), strict=False):
        marked, where = (torch.from_numpy(_moved(each, shift, patch)).to(family.device) for each in (frame, wide))
        good = take(product.samples, [host])  # under its serial, so that it is still held out when it sets the limit
        plain, odd = (detector.views(image, light) for image in (good["frame"], marked[None]))
        grafted = detector.embed_views({view: _grafted(plain[view], odd[view], where) for view in plain}) | good
        for name, branch in family.branches.items():
            if "rows" in (store := scope(stores, name)):
                only = F.adaptive_max_pool2d(where[None], branch.grid).flatten(1) > 0
                stores |= prefixed(branch.learn(store, for_branch(grafted, name) | {"only": only}), name)
    return replace(product, stores=stores)


def _around(place: np.ndarray, pixels: float) -> np.ndarray:
    return cv2.distanceTransform((~place).view(np.uint8), cv2.DIST_L2, 3) <= pixels


def _moved(image: np.ndarray, shift: tuple[float, float], patch: int) -> np.ndarray:
    step = np.c_[np.eye(2), np.round(patch * np.array(shift))]
    return cv2.warpAffine(image, step, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def _grafted(plain: Features, odd: Features, where: Tensor) -> Features:
    def graft(into: Tensor, given: Tensor) -> Tensor:
        return into.lerp(given, F.adaptive_max_pool2d(where[None], into.shape[2:]))

    assert plain.pixels is not None and odd.pixels is not None
    maps = {depth: graft(each, odd.maps[depth]) for depth, each in plain.maps.items()}
    return replace(plain, maps=maps, pixels=graft(plain.pixels, odd.pixels))
