"""Making the probes: good and damaged frames, with what PyTorch says of them."""

import cv2
import numpy as np

from ncedge.models.tensors import Tensors
from ncedge.runtime.backends.base import INPUT
from ncedge.training.model import Model
from ncedge.training.synthetic import damage

_PAIRS = 3  # shared among the products, of which each gets at least one


def make_probes(model: Model, state: Tensors) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(model.config.seed)
    frames = []
    for product in model.products.values():
        for frame in product.tensors["samples.frame"][: max(1, _PAIRS // len(model.products))].cpu().numpy():
            frames += [frame, damage(_shift(frame), rng, most=0.05)[0]]
    images = np.stack(frames)
    return {INPUT: images, **model.predict(images, state)}


def _shift(frame: np.ndarray) -> np.ndarray:
    """Move a frame by a pixel, so that none of its patches is in a memory."""
    return cv2.copyMakeBorder(frame[1:, 1:], 0, 1, 0, 1, cv2.BORDER_REPLICATE)
