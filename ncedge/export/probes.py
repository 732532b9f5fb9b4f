"""Making the probes: good and damaged frames, with what PyTorch says of them."""

from collections.abc import Collection

import cv2
import numpy as np

from ncedge.models.tensors import Tensors
from ncedge.runtime.backends.base import INPUT
from ncedge.training.model import Model
from ncedge.training.product import ProductMemory
from ncedge.training.synthetic import damage

_PAIRS = 3  # shared among the products, of which each gets at least one
_FAMILIAR = 0.9


def make_probes(products: Collection[ProductMemory], model: Model, state: Tensors) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(model.config.seed)
    frames = []
    for product in products:
        for frame in product.tensors["samples.frame"][: max(1, _PAIRS // len(products))].cpu().numpy():
            frames += [_shift(frame), damage(_shift(frame), rng, most=0.05)[0]]
    images = np.stack([*frames, _branded(frames[0])])
    outputs = model.predict(images, state)
    known = outputs["novelty"] < _FAMILIAR  # a probe's score must be its product's, in units of its limit
    return {name: values[known if known.any() else slice(None)] for name, values in {INPUT: images, **outputs}.items()}


def _branded(frame: np.ndarray) -> np.ndarray:
    """Add a square of confetti that no model can miss, so that the probes hold a reject."""
    marked, side = _shift(frame), min(frame.shape[:2]) // 4
    confetti = 255 * np.random.default_rng(0).integers(0, 2, (8, 8, 3), np.uint8)
    y, x = ((length - side) // 2 for length in frame.shape[:2])
    marked[y : y + side, x : x + side] = cv2.resize(confetti, (side, side), interpolation=cv2.INTER_NEAREST)
    return marked


def _shift(frame: np.ndarray) -> np.ndarray:
    """Move a frame by a pixel, so that it is not the very frame that was learned."""
    return cv2.copyMakeBorder(frame[1:, 1:], 0, 1, 0, 1, cv2.BORDER_REPLICATE)
