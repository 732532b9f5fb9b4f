"""Making the probes: good and damaged frames, with what PyTorch says of them."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from ncedge.errors import NcedgeError
from ncedge.imaging.synthetic import blur, damage, rearrange, recolour
from ncedge.models.tensors import Tensors
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.probes import holds_a_reject
from ncedge.training.family import LearnedFamily

_PAIRS = 3  # shared among the products, of which each gets at least one
_NOVELTY_MARGIN = 0.1


def make_probes(family: LearnedFamily, state: Tensors, quantised: bool) -> dict[str, np.ndarray]:
    """Frames and their outputs. They hold a pass and a reject, or a backend with one answer could match them."""
    rng, frames = np.random.default_rng(family.config.seed), []
    samples = [product.samples["frame"].cpu().numpy() for product in family.products.values()]
    for frame in (frame for each in samples for frame in each[: max(1, _PAIRS // len(samples))]):
        frames += [_shift(frame), damage(_shift(frame), rng, most=0.05)[0]]

    def judged(frame: np.ndarray) -> dict[str, np.ndarray]:
        return {INPUT: frame[None], **family.predict(frame[None], state)}

    probes = [*filter(_is_clear, map(judged, [*frames, _branded(frames[0], 1 / 4), _branded(frames[0], 1)]))]
    is_reject = partial(holds_a_reject, quantised=quantised)
    for wanted, spares, problem in (
        (is_reject, _grossly_damaged(samples[0], rng), "passes even grossly damaged frames"),
        (lambda probe: probe["score"] <= 1, iter(samples[0]), "rejects its own training images"),
    ):
        if not any(map(wanted, probes)):
            if not (spare := next(filter(wanted, filter(_is_clear, map(judged, spares))), None)):
                raise NcedgeError(f"the model {problem}; train it on more images, or with another preset")
            probes.append(spare)
    return {name: np.concatenate([probe[name] for probe in probes]) for name in probes[0]}


def _is_clear(probe: dict[str, np.ndarray]) -> bool:
    """Whether rounding cannot change whether its product is known."""
    return bool(abs(probe["novelty"] - 1) > _NOVELTY_MARGIN)


def _grossly_damaged(frames: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for frame in frames:
        yield from (_branded(frame, 1 / 2), 255 - frame, rearrange(frame, rng), blur(frame, rng), recolour(frame, rng))


def _branded(frame: np.ndarray, share: float) -> np.ndarray:
    """Add a square of confetti, as wide as this share of the frame's shorter side."""
    marked, side = _shift(frame), int(share * min(frame.shape[:2]))
    confetti = 255 * np.random.default_rng(0).integers(0, 2, (8, 8, 3), np.uint8)
    y, x = ((length - side) // 2 for length in frame.shape[:2])
    marked[y : y + side, x : x + side] = cv2.resize(confetti, (side, side), interpolation=cv2.INTER_NEAREST)
    return marked


def _shift(frame: np.ndarray) -> np.ndarray:
    """Move a frame by a pixel, so that it is not the very frame that was learned."""
    return cv2.copyMakeBorder(frame[1:, 1:], 0, 1, 0, 1, cv2.BORDER_REPLICATE)
