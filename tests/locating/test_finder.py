"""The finder against poses that are known, because the pieces were drawn there."""

import math
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncedge import NcedgeError
from ncedge.locating import finder as finding
from ncedge.locating.faults import fault_of_piece, faults_of_frame
from ncedge.locating.finder import Finder
from ncedge.locating.poses import Pose, cut_out, put_back, wrapped
from ncedge.locating.probe import prove_finder
from ncedge.locating.templates import learn_locator, marked
from tests.locating.scenes import anywhere, frame_of, key, nut, washer

PIECES = {"key": (key(), 360), "dark key": (key(75), 360), "nut": (nut(), 60), "washer": (washer(), None)}


@cache
def learned(name, several=False, still=False):
    rng, piece = np.random.default_rng(0), PIECES[name][0]
    example = marked(frame_of(piece, [(160, 120, 0)], rng), (110, 78, 100, 84))
    poses = [rng.normal((160, 120, 0), (3, 3, 1)) if still else anywhere(rng) for _ in range(10)]
    locator, reliable = learn_locator(example, [frame_of(piece, [each], rng) for each in poses], several, free=several)
    assert reliable
    return locator


def reasons(locator, pixels):
    scene = Finder(locator).scene(pixels)
    faults = [fault_of_piece(piece, scene, locator) for piece in scene.pieces] + faults_of_frame(scene, locator)
    return [fault.reason for fault in faults if fault]


@pytest.mark.parametrize("name", PIECES)
def test_a_piece_is_found_at_any_place_and_angle_up_to_its_symmetry(name):
    (piece, period), finder, rng = PIECES[name], Finder(learned(name)), np.random.default_rng(1)
    (upright,) = finder.scene(frame_of(piece, [(160, 120, 0)], rng)).pieces
    offset = complex(upright.pose.x - 160, upright.pose.y - 120)  # of its own centre from its square's
    assert finder.locator.aligned and abs(offset) < 4
    for x, y, angle in (anywhere(rng) for _ in range(12)):
        (found,) = finder.scene(frame_of(piece, [(x, y, angle)], rng)).pieces
        centre = complex(x, y) + offset * np.exp(-1j * math.radians(angle))
        assert abs(complex(found.pose.x, found.pose.y) - centre) < 1.5
        assert found.pose.scale == pytest.approx(1, abs=0.03)
        assert not period or abs(wrapped((found.angle - angle) * 360 / period)) * period / 360 < 2


def test_a_piece_is_cut_out_alike_however_it_lies():
    finder, rng, pictures = Finder(learned("key")), np.random.default_rng(2), []
    for _ in range(6):
        scene = finder.scene(pixels := frame_of(key(), [anywhere(rng)], rng))
        pictures.append(finder.cut(pixels, scene, scene.pieces[0], (120, 70)).astype(float))
    assert np.abs(pictures - np.mean(pictures, axis=0)).mean() < 3


def test_the_margin_beyond_the_frame_is_plain_and_not_the_edge_drawn_out():
    finder, pictures = Finder(learned("washer")), []
    pixels = frame_of(washer(), [(39, 120, 0)], np.random.default_rng(2))
    scene = finder.scene(pixels)
    for grain in (0, 255):
        pixels[::2, 0] = grain
        pictures.append(finder.cut(pixels, scene, scene.pieces[0], finder.size).astype(int))
    changed = (np.ptp(pictures, axis=0) > 40).any(2)
    assert 0 < changed.sum() < finder.size[0]  # less than one line of the picture


def test_touching_pieces_are_told_apart():
    places = [(60 + 73 * column, 80 + 73 * row, 0) for row in range(2) for column in range(3)]
    pixels, locator = frame_of(washer(), places, np.random.default_rng(3)), learned("washer", several=True)
    found = [(each.pose.x, each.pose.y) for each in Finder(locator).scene(pixels).pieces]
    assert np.array(found) == pytest.approx(np.array(places)[:, :2], abs=2)
    assert reasons(locator, pixels) == ["pieces: 6, expected 1"]


@pytest.mark.parametrize(
    ("poses", "reason"),
    [
        ([(162, 118, 1)], None),
        ([(160, 120, 180)], "is turned by"),
        ([(160, 120, 0, 0.75)], "has 0.7"),
        ([(240, 150, 0)], "lies where no good one did"),
        ([(280, 120, 0)], "is cut off"),
        ([(320, 120, 0)], "no whole part"),
        ([], "no whole part"),
    ],
)
def test_a_part_that_lies_still_is_not_aligned_but_must_lie_as_the_good_ones_did(poses, reason):
    locator = learned("key", still=True)
    found = reasons(locator, frame_of(key(), poses, np.random.default_rng(4)))
    assert not locator.aligned
    assert reason in found[0] if reason else not found


def test_a_second_part_on_the_first_is_a_fault():
    pixels = frame_of(key(), [(150, 120, 0), (175, 140, 80)], np.random.default_rng(5))
    assert reasons(learned("key"), pixels) == ["something foreign lies on the ground"]


def test_each_foreign_thing_gets_a_box_of_its_own():
    pixels, places = frame_of(key(), [(160, 120, 0)], np.random.default_rng(6)), [(30, 40), (280, 200)]
    for place, radius in zip(places, (12, 6), strict=True):
        cv2.circle(pixels, place, radius, (200, 60, 60), -1)
    centres = [(x + width / 2, y + height / 2) for x, y, width, height in Finder(learned("key")).scene(pixels).foreign]
    assert np.array(centres) == pytest.approx(np.array(places), abs=3)


@given(st.floats(60, 140), st.floats(60, 140), st.floats(-180, 180))
def test_a_window_that_is_put_back_lies_where_it_was_cut(x, y, angle):
    image = np.add.outer(np.arange(200), 2 * np.arange(200)).astype(np.float32)
    matrix = Pose(x, y, angle).matrix((60, 40))
    place, values = put_back(cut_out(image, matrix, (60, 40)), matrix, (200, 200))
    inside = put_back(np.ones((40, 60), np.float32), matrix, (200, 200))[1] > 0.999
    assert inside.sum() > 2100 and values[inside] == pytest.approx(image[place][inside], abs=0.5)


def test_the_probe_exposes_a_finder_that_computes_otherwise(monkeypatch):
    prove_finder(locator := learned("key"))
    shrunk = finding.shrunk
    monkeypatch.setattr(finding, "shrunk", lambda *given: np.roll(shrunk(*given), 1, axis=1))
    with pytest.raises(NcedgeError, match="disagrees with training on its probe: x"):
        prove_finder(locator)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (240, 320, 4)])
def test_any_frame_gives_a_scene_with_no_part(shape):
    pixels = cv2.randu(np.zeros(shape, np.uint8), 40, 60)
    assert reasons(learned("key"), pixels)[0] == "no whole part was found"


def test_pieces_that_come_and_go_on_a_belt_are_not_learned_as_ground():
    rng, size = np.random.default_rng(0), (380, 140)

    def belt(first):
        return frame_of(key(), [(first + 130 * n, 70, rng.uniform(-180, 180)) for n in range(5)], rng, size)

    example = marked(frame_of(key(), [(160, 70, 0)], rng, size), (110, 28, 100, 84))
    locator, _ = learn_locator(example, [belt(first) for first in range(-130, 0, 13)], several=True, free=True)
    finder, broken, alone = Finder(locator), belt(-70), frame_of(key(), [(190, 70, 0)], rng, size)
    broken[:, 190:250], alone[:, 190:250] = 50, 50
    assert locator.open_axes == (0,) and not any(finder.scene(belt(first)).foreign for first in (-100, -30))
    assert [len(finder.scene(pixels).foreign) for pixels in (broken, alone)] == [1, 1]
