"""Triggers for a belt with no sensor: each piece is followed from frame to frame, until it crosses the middle.

Places are in lengths of the frame along the belt, from the line and in the direction of travel.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ncedge.errors import UsageError
from ncedge.formats.bundle import BundleManifest
from ncedge.runtime.result import Piece, Result

_REACH = 0.25  # the furthest that a piece may be from where it was expected
_SHAKE = 0.05  # one that has crossed and is then found further back than this is another


def require_pieces(manifest: BundleManifest, folder: Path) -> None:
    """Otherwise nothing would ever cross, and so nothing be ejected."""
    if not all(family.geometry.locator and family.geometry.locator.several for family in manifest.families):
        raise UsageError(f"belt.moves needs a bundle that finds pieces, and {folder} does not; train with --piece")


class Crossing(NamedTuple):
    result: Result  # of this piece alone
    since: float  # it had not crossed before this


@dataclass(eq=False)
class _Track:
    along: float
    across: float
    seen: float  # when
    speed: float = 0.0  # a second
    crossed: bool = False

    def expected(self, when: float) -> tuple[float, float]:
        return self.along + self.speed * (when - self.seen), self.across


class Crossings:
    """Between two frames, the belt must move less than half of the distance between two pieces."""

    def __init__(self, moves: str, patience_s: float) -> None:
        """A piece may go unfound for `patience_s`."""
        self._moves, self._patience_s = moves, patience_s
        self._tracks: list[_Track] = []

    def see(self, result: Result, shape: tuple[int, ...], when: float, continues: bool) -> list[Crossing]:
        """What has crossed by this frame, foremost first. Unless it `continues` the last, following starts afresh."""
        things = [(self._place(piece, shape), piece) for piece in _things(result)]
        things.sort(key=lambda thing: -thing[0][0])
        if not continues:
            self._tracks = [_Track(*place, when, crossed=place[0] >= 0) for place, _ in things]
            return []
        former, crossings = self._match([place for place, _ in things], when), []
        unfound = [track for track in self._tracks if track not in former.values()]
        self._tracks = [track for track in unfound if when - track.seen <= self._patience_s]
        for track in unfound:
            if track not in self._tracks and not track.crossed and track.expected(when)[0] >= 0:
                crossings.append(Crossing(_unjudged(result, "the piece was lost from sight at the line"), track.seen))
        for index, ((along, across), piece) in enumerate(things):
            if not (last := former.get(index)):
                self._tracks.append(_Track(along, across, when, crossed=along >= 0))
                if 0 <= along < _REACH:
                    reason = "the piece was not found until it was past the line"
                    crossings.append(Crossing(_unjudged(result, reason), when - self._patience_s))
                continue
            speed = (along - last.along) / (when - last.seen) if when > last.seen else last.speed
            self._tracks.append(_Track(along, across, when, speed, last.crossed or along >= 0))
            if along >= 0 and not last.crossed:
                crossings.append(Crossing(_alone(result, piece), last.seen))
        return crossings

    def _place(self, piece: Piece, shape: tuple[int, ...]) -> tuple[float, float]:
        lengthwise = self._moves in ("left", "right")
        along, across, length = (piece.x, piece.y, shape[1]) if lengthwise else (piece.y, piece.x, shape[0])
        return (along / length - 0.5) * (1 if self._moves in ("right", "down") else -1), across / length

    def _match(self, places: list[tuple[float, float]], when: float) -> dict[int, _Track]:
        """The track of each place that has one. The nearest pairs go first."""
        pairs = [
            (distance, index, track)
            for (index, place), track in product(enumerate(places), self._tracks)
            if (distance := math.dist(place, track.expected(when))) <= _REACH
            and not (track.crossed and place[0] < -_SHAKE)
        ]
        matched: dict[int, _Track] = {}
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if index not in matched and track not in matched.values():
                matched[index] = track
        return matched


def _things(result: Result) -> list[Piece]:
    """Its pieces, and whatever is wrong between them, such as a part too broken to be found."""
    things, owned = list(result.pieces), {region for piece in result.pieces for region in piece.regions}
    for region in result.regions if result.verdict != "pass" else ():
        if region not in owned:
            left, top, width, height = region.box
            x, y, reason = left + width / 2, top + height / 2, "something on the belt that is no good piece"
            things.append(
                Piece(x=x, y=y, angle=0, scale=1, verdict="reject", score=region.peak, reason=reason, regions=(region,))
            )
    return things


def _alone(result: Result, piece: Piece) -> Result:
    """The frame's own verdict does not count, since the pieces at its edges are always cut off."""
    named = piece.verdict != "pass" and piece.score == result.score  # the name is that of the worst piece's defect
    about = {name: getattr(piece, name) for name in ("verdict", "score", "reason", "regions")}
    axis = None if piece.verdict == "pass" else result.axis
    return replace(result, **about, axis=axis, pieces=(piece,), defect=result.defect if named else None)


def _unjudged(result: Result, reason: str) -> Result:
    return Result(source=result.source, verdict="error", reason=reason)
