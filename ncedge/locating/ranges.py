"""How far a piece may stray from what the good images showed."""

import math

from ncedge.formats.locator import Locator, Range
from ncedge.locating.poses import wrapped

_FOUND = 0.6  # of a good piece's low confidence
_FIRST_FOUND = 0.3  # before that is known
_LEAST_TURN = 15  # degrees
_CLUTTER, _LEAST_CLUTTER = 1.5, 20  # times what good frames had, and grey levels


def allowed(seen: Range, least: float, share: float = 0.5) -> Range:
    """A range that is wider on both sides by a share of its width, or at least by `least`."""
    room = max(least, share * (seen[1] - seen[0]))
    return seen[0] - room, seen[1] + room


def is_usual_angle(locator: Locator, angle: float) -> bool:
    low, high = allowed(locator.seen.angle if locator.seen else (0, 0), _LEAST_TURN)
    return locator.free or abs(wrapped(angle - (low + high) / 2)) <= (high - low) / 2


def most_clutter(locator: Locator) -> float:
    return max(_LEAST_CLUTTER, _CLUTTER * locator.seen.clutter) if locator.seen else math.inf


def least_confidence(locator: Locator) -> float:
    return _FOUND * locator.seen.confidence if locator.seen else _FIRST_FOUND
