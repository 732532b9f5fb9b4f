"""The ground between the pieces. It is known by its colours alone, so a belt or a tray may move."""

from collections.abc import Sequence

import cv2
import numpy as np

Box = tuple[int, int, int, int]
Colours = tuple[tuple[int, int, int], ...]

_BIN = 12  # grey levels
_COMMON = 0.99  # of the ground; the rest may be dirt, or the rim of a piece
_MOST_COLOURS = 64
_SPECK = np.ones((2, 2), np.uint8)  # at half the template's scale; anything smaller is dust
_MOST_GAIN = 1.4
_MOST_SPOTS = 32


def learn_ground(pixels: Sequence[np.ndarray]) -> Colours:
    """From each image's (N, 3) pixels of bare ground."""
    joined = np.concatenate([each[:: 1 + len(each) // 4096] for each in pixels]).astype(int)
    _, bins, counts = np.unique(joined // _BIN @ (1, 256, 256**2), return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    common = order[: min(_MOST_COLOURS, 1 + np.searchsorted(counts[order].cumsum(), _COMMON * len(joined)))]
    return tuple(tuple(joined[bins == each].mean(0).round().astype(int).tolist()) for each in common)


def clutter(image: np.ndarray, bare: np.ndarray, ground: Colours, most: float) -> tuple[float, list[Box]]:
    """How far the oddest spot of bare ground is from its colours, in grey levels, and the spots beyond `most`."""
    half, bare = cv2.blur(image, (2, 2))[1::2, 1::2], bare[1::2, 1::2]
    if not bare.any():
        return 0, []
    colours, seen = np.array(ground, np.float32), half[bare].astype(np.float32)

    def distances(pixels: np.ndarray) -> np.ndarray:
        closest = (colours @ pixels.T - (colours**2).sum(1, keepdims=True) / 2).max(0)
        return np.sqrt(np.maximum(np.einsum("nc,nc->n", pixels, pixels) - 2 * closest, 0))

    few = seen[:: 1 + len(seen) // 256]
    gains = np.float32(_MOST_GAIN) ** np.linspace(-1, 1, 15, dtype=np.float32)  # the light may have changed
    gain = gains[distances((gains[:, None, None] * few).reshape(-1, 3)).reshape(len(gains), -1).mean(1).argmin()]
    odd: np.ndarray = np.zeros(bare.shape, np.float32)
    odd[bare] = distances(gain * seen)
    odd = cv2.erode(odd, _SPECK)
    stats = cv2.connectedComponentsWithStats(cv2.dilate((odd > most).view(np.uint8), np.ones((3, 3), np.uint8)))[2][1:]
    largest = stats[np.argsort(-stats[:, cv2.CC_STAT_AREA])[:_MOST_SPOTS], :4]
    return float(odd.max()), [*map(tuple, (2 * largest).tolist())]
