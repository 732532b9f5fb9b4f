"""Images that several tests draw."""

import cv2
import numpy as np

from ncedge.demo import drawing
from ncedge.imaging.decoding import write_image


def draw_cloth(folder, count, seed=0, colour=(40, 40, 200)):
    """Another product: coloured stripes."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        stripes = 0.6 + 0.4 * np.sin(np.arange(512) / rng.uniform(4.9, 5.1) + rng.uniform(0, 6))
        pixels = stripes[:, None] * colour + rng.normal(0, 4, (384, 512, 3))
        write_image(folder / f"{seed}-{index}.png", pixels.clip(0, 255).astype(np.uint8))
    return folder


def paint(pixels, x, y, seed=0):
    """Add a 70-pixel square of confetti."""
    confetti = 255 * np.random.default_rng(seed).integers(0, 2, (7, 7, 3), np.uint8)
    pixels[y : y + 70, x : x + 70] = confetti.repeat(10, 0).repeat(10, 1)
    return pixels


def draw_part(seed=0):
    """A (96, 128, 3) BGR picture with a camera's noise, for tests that need no model."""
    pixels = np.full((96, 128, 3), (40, 34, 30), float)
    pixels[20:76, 24:104], pixels[30:44, 36:56] = (170, 190, 215), (30, 60, 220)
    return (pixels + np.random.default_rng(seed).normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)


def draw_plates(folder, count, seed, change=lambda pixels, index: pixels, defect=None):
    """The demo's part, in files named after the seed."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        write_image(folder / f"{seed}-{index}.png", change(drawing.draw_part(rng, defect)[0], index))
    return folder


def blotched(pixels, index):
    return paint(pixels, 110 + 25 * (index % 10), 150, index)


def tinted(pixels, index=0):
    """The plate in brass, on its usual ground."""
    plate = cv2.blur(pixels, (3, 3)).min(2) > 100
    return np.where(plate[..., None], cv2.multiply(pixels, (0.45, 0.85, 1.05, 0)), pixels)
