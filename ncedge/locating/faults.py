"""What is wrong with the way that a frame's pieces lie, beside what the good images showed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ncedge.formats.locator import Locator, Range, Seen
from ncedge.locating.finder import Finder, Found, Scene
from ncedge.locating.ground import Box
from ncedge.locating.ranges import allowed, is_usual_angle, least_confidence

MISPLACED = 2.0  # the least score of a frame with a fault, and the peak of its region
_LEAST_SHIFT, _LEAST_GROWTH = 0.2, 0.05  # of the piece's size
CUT, _COVERED = 0.02, 0.05  # of a piece
RARE = 0.05  # of the good images; so few do not set what is usual


@dataclass(frozen=True)
class Fault:
    reason: str
    box: Box | None  # in the frame's pixels
    is_lost: bool = False  # what was judged is not the part


def is_found(piece: Found, locator: Locator) -> bool:
    return piece.pose.confidence >= least_confidence(locator)


def is_whole(piece: Found, locator: Locator) -> bool:
    """Whether a piece of a good image can be learned. On a belt, some are always on their way in or out."""
    return not locator.several or (is_found(piece, locator) and piece.outside <= CUT and piece.covered <= _COVERED)


def fault_of_piece(piece: Found, scene: Scene, locator: Locator) -> Fault | None:
    if not (seen := locator.seen):
        return None
    pose, finder = piece.pose, Finder(locator)
    shift = _LEAST_SHIFT * finder.step(scene.size) * math.sqrt(math.prod(finder.size))
    places = zip((pose.x, pose.y), (seen.x, seen.y), scene.size, strict=True)
    moved = not all(_within(at / side, allowed(usual, shift / side)) for at, usual, side in places)
    problems = {
        "is cut off by the edge of the frame": piece.outside > seen.outside + CUT,
        "lies on or under another": piece.covered > _COVERED,
        f"has {pose.scale:.2f} times its usual size": not _within(pose.scale, allowed(seen.scale, _LEAST_GROWTH, 0.25)),
        f"is turned by {piece.angle:.0f} degrees": not is_usual_angle(locator, piece.angle),
        "lies where no good one did": moved and not locator.free,
    }
    if not is_found(piece, locator):
        return Fault("no whole part was found", None, is_lost=True)
    name = "it" if locator.several else "the part"
    return next((Fault(f"{name} {problem}", piece.box) for problem, present in problems.items() if present), None)


def faults_of_frame(scene: Scene, locator: Locator) -> list[Fault]:
    seen, faults = locator.seen, []
    count = sum(is_found(piece, locator) for piece in scene.pieces)
    if seen and count and seen.count not in (None, count):
        faults.append(Fault(f"pieces: {count}, expected {seen.count}", None))
    return faults + [Fault("something foreign lies on the ground", box) for box in scene.foreign]


def admitting(locator: Locator, scenes: Sequence[Scene]) -> Locator:
    """One for which the scenes of these good images are usual too."""
    pieces = [(piece, scene.size) for scene in scenes for piece in scene.pieces if is_whole(piece, locator)]
    if not pieces:
        return locator
    former = locator.seen
    values = {
        "x": [piece.pose.x / size[0] for piece, size in pieces],
        "y": [piece.pose.y / size[1] for piece, size in pieces],
        "scale": [piece.pose.scale for piece, _ in pieces],
        "angle": [piece.angle for piece, _ in pieces],
    }
    highs = {"outside": [piece.outside for piece, _ in pieces], "clutter": [scene.clutter for scene in scenes]}
    seen: dict[str, object] = {name: _span([*each, *getattr(former, name, ())]) for name, each in values.items()}
    seen |= {name: max(np.quantile(each, 1 - RARE), getattr(former, name, 0)) for name, each in highs.items()}
    low = np.quantile([piece.pose.confidence for piece, _ in pieces], RARE)
    counts = np.array([len(scene.pieces) for scene in scenes])
    count = former.count if former else int(np.median(counts))
    seen |= {"confidence": min(low, getattr(former, "confidence", 1))}
    seen |= {"count": count if (counts != count).mean() <= RARE else None}
    return locator.model_copy(update={"seen": Seen.model_validate(seen)})


def _span(values: Iterable[float]) -> Range:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def _within(value: float, limits: Range) -> bool:
    return limits[0] <= value <= limits[1]
