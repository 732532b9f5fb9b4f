"""Synthetic damage on good frames (NC-TFAD, III-C). Frames are (H, W, 3) uint8 RGB."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from ncedge.imaging.foreground import foreground

MAX_REGIONS = 3
MIN_REGION = 0.005  # of the foreground
MAX_DAMAGE = 0.1  # of the foreground


def perlin(shape: tuple[int, int], cells: tuple[int, int], rng: Generator) -> np.ndarray:
    """(H, W) gradient noise on a lattice of (rows, columns) cells."""
    angles = rng.uniform(0, 2 * np.pi, (cells[0] + 1, cells[1] + 1))
    y, x = (np.arange(length) * count / length for length, count in zip(shape, cells, strict=True))
    noise = np.zeros(shape)
    for row in (y.astype(int), y.astype(int) + 1):
        for column in (x.astype(int), x.astype(int) + 1):
            dy, dx, corner = (y - row)[:, None], x - column, np.ix_(row, column)
            noise += _fade(dy) * _fade(dx) * (np.sin(angles)[corner] * dy + np.cos(angles)[corner] * dx)
    return noise


def _fade(offset: np.ndarray) -> np.ndarray:
    near = 1 - np.abs(offset)
    return near**3 * (near * (6 * near - 15) + 10)


def damage_mask(allowed: np.ndarray, limit_regions: bool, rng: Generator, most: float) -> np.ndarray:
    """(H, W) bool: the peaks of Perlin noise, over at most the share `most` of `allowed`."""
    noise = perlin(allowed.shape, tuple(2 ** rng.integers(1, 4, 2)), rng)
    mask = allowed & (noise >= np.quantile(noise[allowed], 1 - most * rng.uniform(0.3, 1)))
    if not limit_regions:
        return mask
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    largest = np.argsort(-areas, kind="stable")[:MAX_REGIONS]
    return np.isin(labels, 1 + largest[areas[largest] >= min(MIN_REGION * allowed.sum(), areas.max())])


def recolour(frame: np.ndarray, rng: Generator) -> np.ndarray:
    shift = rng.uniform(25, 70) * rng.choice([-1, 1]) + rng.uniform(-25, 25, 3)
    return np.clip(frame * rng.uniform(0.6, 1.4, 3) + shift, 0, 255).astype(np.uint8)


def blur(frame: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.GaussianBlur(frame, (0, 0), rng.uniform(2, 6))


def rearrange(frame: np.ndarray, rng: Generator, cells: int = 8) -> np.ndarray:
    """Shuffle the cells of a grid."""
    height, width = frame.shape[:2]
    padded = np.pad(frame, ((0, -height % cells), (0, -width % cells), (0, 0)), mode="edge")
    blocks = [block for strip in np.vsplit(padded, cells) for block in np.hsplit(strip, cells)]
    order = rng.permutation(len(blocks)).reshape(cells, cells)
    return np.vstack([np.hstack([blocks[index] for index in strip]) for strip in order])[:height, :width]


def damage(frame: np.ndarray, rng: Generator, most: float = MAX_DAMAGE) -> tuple[np.ndarray, np.ndarray]:
    """A locally damaged copy of a frame, and the (H, W) bool mask of the damage."""
    part = foreground(frame)
    changes: list[Callable[[np.ndarray, Generator], np.ndarray]] = [blur, rearrange]
    if part is None:
        mask = damage_mask(np.ones(frame.shape[:2], bool), False, rng, most)
        alpha = mask.astype(np.float32)
    else:
        changes.append(recolour)
        mask = damage_mask(part, True, rng, most)
        alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.5) * mask
    changed = changes[rng.integers(len(changes))](frame, rng)
    return cv2.blendLinear(changed, frame, alpha, 1 - alpha), mask
