"""Images that several tests draw."""

import numpy as np

from ncedge.imaging.decoding import write_image


def draw_cloth(folder, count, seed=0, colour=(40, 40, 200)):
    """Another product: coloured stripes."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        stripes = 0.6 + 0.4 * np.sin(np.arange(512) / 5 + rng.uniform(0, 6))
        pixels = stripes[:, None] * colour + rng.normal(0, 4, (384, 512, 3))
        write_image(folder / f"{seed}-{index}.png", pixels.clip(0, 255).astype(np.uint8))
    return folder


def paint(pixels, x, y, seed=0):
    """Add a 70-pixel square of confetti."""
    confetti = 255 * np.random.default_rng(seed).integers(0, 2, (7, 7, 3), np.uint8)
    pixels[y : y + 70, x : x + 70] = confetti.repeat(10, 0).repeat(10, 1)
    return pixels
