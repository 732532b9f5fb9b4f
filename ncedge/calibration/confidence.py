"""How much a count of mistakes says about their rate."""

import numpy as np

_TAIL = 0.025  # on each side


def rate_bounds(mistakes: int, images: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% confidence interval of a rate."""
    return 1 - _highest_rate(images - mistakes, images), _highest_rate(mistakes, images)


def _highest_rate(mistakes: int, images: int) -> float:
    """The rate at which so few mistakes become unlikely, by bisection."""
    if mistakes >= images:
        return 1.0
    counts = np.arange(mistakes + 1)
    log_ways = np.r_[0, np.cumsum(np.log((images - counts[:-1]) / counts[1:]))]
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        chance = np.exp(log_ways + counts * np.log(rate) + (images - counts) * np.log1p(-rate)).sum()
        low, high = (rate, high) if chance > _TAIL else (low, rate)
    return high
