"""Pieces that trigger as they cross the middle of the frame. Their places are a simulation."""

import random

import pytest

from ncedge import NcedgeError
from ncedge.runtime.result import Piece, Region, Result
from ncedge.station.crossings import Crossings

SIDE, FRAME_S = 1000, 0.05


def piece(x, y=500, verdict="pass", name=""):
    return Piece(x=x, y=y, angle=0, scale=1, verdict=verdict, score=0.5, reason=name)


def crossed(frames, moves="right"):
    """Each frame is its pieces and regions. Its own verdict is `reject`, as when one piece is cut off."""
    crossings, found = Crossings(moves, 3 * FRAME_S), []
    for number, things in enumerate(frames):
        pieces, regions = (tuple(each for each in things if isinstance(each, kind)) for kind in (Piece, Region))
        result = Result(source="", verdict="reject", score=2, reason="cut off", pieces=pieces, regions=regions)
        found += crossings.see(result, (SIDE, SIDE, 3), number * FRAME_S, continues=number > 0)
    return found


@pytest.mark.parametrize("moves", ["left", "right", "up", "down"])
def test_each_piece_triggers_once_with_its_own_verdict_though_the_belt_shakes_and_stops(moves):
    rng, travel, frames = random.Random(0), 0, []
    lying = [(-150 * (n // 2) - rng.uniform(0, 20), 300 + 400 * (n % 2), rng.random() < 0.4) for n in range(100)]
    while travel < 9000:
        travel += 0 if len(frames) % 30 > 22 else 35
        frames.append([])
        for number, (start, across, bad) in enumerate(lying):
            if 0 < (along := start + travel + rng.uniform(-4, 4)) < SIDE:
                along = along if moves in ("right", "down") else SIDE - along
                place = (along, across) if moves in ("left", "right") else (across, along)
                frames[-1].append(piece(*place, "reject" if bad else "pass", str(number)))
    results = sorted((each.result for each in crossed(frames, moves)), key=lambda result: int(result.reason))
    assert [(each.reason, each.verdict == "reject") for each in results] == [
        (str(n), p[2]) for n, p in enumerate(lying)
    ]
    assert {len(each.pieces) for each in results} == {1}


@pytest.mark.parametrize(
    ("places", "verdicts"),
    [
        ([400, 440, None, 520, 560], ["pass"]),
        ([400, 440, 480, *[None] * 5], ["error"]),
        ([None, None, 540, 580], ["error"]),
        ([540, 580, 620], []),  # it had crossed before the first frame
        ([100, 140, *[None] * 5], []),  # it was taken off
    ],
)
def test_a_piece_that_was_not_followed_across_the_line_does_not_pass(places, verdicts):
    assert [each.result.verdict for each in crossed([[piece(x)] if x else [] for x in places])] == verdicts


def test_foreign_matter_is_a_reject_and_an_empty_belt_is_no_part():
    frames = [[Region((x, 100, 20, 20), 400, 2.0), piece(x - 200)] for x in range(400, 800, 50)]
    found = crossed([[], [], *frames, [], []])
    assert [(each.result.verdict, each.since) for each in found] == [("reject", 3 * FRAME_S), ("pass", 7 * FRAME_S)]


def test_a_bundle_that_finds_no_pieces_is_refused(running):
    with pytest.raises(NcedgeError, match="train with --piece"):
        running("0", belt={"moves": "left", "in_view": 1, "eject_after": 2})
