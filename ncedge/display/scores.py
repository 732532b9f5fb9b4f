"""A score as people read it. scripts/scores.js says the same in a browser."""

import math

_FAR = 3  # times the limit; how much further a score goes says nothing about the part


def score_in_words(score: float | None) -> str:
    """Rounded up, so that only a score above the limit reads as more than 100%."""
    if score is None:
        return ""
    return "far above the limit" if score > _FAR else f"{math.ceil(100 * score - 1e-9)}% of the limit"
