"""Parts that move and turn, and trays of them, from training to a station's result."""

import time
from contextlib import closing

import cv2
import numpy as np
import pytest

import ncedge
from ncedge.imaging.decoding import write_image
from ncedge.sources.base import Frame, Source
from ncedge.station.settings import from_bundles
from ncedge.station.station import Station
from tests.locating.scenes import anywhere, frame_of, key, on_a_tray

TRAY = (380, 260)


def damaged(pixels, x, y):
    confetti = 255 * np.random.default_rng(0).integers(0, 2, (6, 6, 3), np.uint8)
    pixels[round(y) - 9 : round(y) + 9, round(x) - 9 : round(x) + 9] = confetti.repeat(3, 0).repeat(3, 1)
    return pixels


@pytest.fixture(scope="module")
def tray_bundle(tmp_path_factory, tiny_yaml):
    folder, rng = tmp_path_factory.mktemp("trays"), np.random.default_rng(0)
    write_image(folder / "example.png", frame_of(key(), [(160, 120, 0)], rng, TRAY))
    for index in range(10):
        write_image(folder / f"good/{index}.png", frame_of(key(), on_a_tray(rng), rng, TRAY))
    model = ncedge.train(
        folder / "good", folder / "model", config=tiny_yaml, piece=f"{folder}/example.png:110,92,100,56"
    )
    with pytest.raises(ncedge.NcedgeError, match="finds and aligns"):
        model.export(folder / "bundle", standalone=folder / "part.onnx")
    return model.export(folder / "bundle", target="onnx", precision="fp32", batch=4)


@pytest.fixture(scope="module")
def trays(tray_bundle):
    with ncedge.Inspector(tray_bundle, "cpu") as opened:
        yield opened


def tray(poses):
    return frame_of(key(), poses, np.random.default_rng(1), TRAY)


POSES = on_a_tray(np.random.default_rng(1))


def test_each_piece_of_a_tray_gets_its_place_angle_and_verdict(trays):
    good, bad = trays.inspect_batch([tray(POSES), damaged(tray(POSES), *POSES[4][:2])])
    assert (good.verdict, bad.verdict) == ("pass", "reject") and bad.reason.startswith("1 of 6 pieces")
    pieces = sorted(bad.pieces, key=lambda piece: (piece.y > 130, piece.x))
    assert np.array([(each.x, each.y, each.angle) for each in pieces]) == pytest.approx(np.array(POSES), abs=2.5)
    assert [piece.verdict for piece in pieces] == ["pass"] * 4 + ["reject", "pass"]
    (x, y, width, height), heat = pieces[4].regions[0].box, bad.heatmap()
    assert x < POSES[4][0] < x + width and y < POSES[4][1] < y + height and bad.regions == pieces[4].regions
    assert np.unravel_index(heat.argmax(), heat.shape)[::-1] == pytest.approx(POSES[4][:2], abs=15)


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (tray(POSES[1:]), "pieces: 5, expected 6"),
        (tray([(38, 70, 0), *POSES[1:]]), "cut off"),
        (tray([(*POSES[0], 0.85), *POSES[1:]]), "times its usual size"),
        (tray([*POSES, (POSES[1][0] + 8, POSES[1][1] + 5, POSES[1][2] + 90)]), "1 of 6 pieces"),
        (damaged(tray(POSES), 130, 130), "something foreign"),
        (tray([]), "no part"),
    ],
)
def test_a_tray_is_rejected_for_how_its_pieces_lie(trays, pixels, reason):
    result = trays.inspect(pixels)
    assert result.verdict == "reject" and result.score > 1 and reason in result.reason


@pytest.mark.slow
def test_the_report_judges_each_piece_at_any_limit(tray_bundle, page, tmp_path):
    def stained(poses):
        """Faintly, so that the highest limit passes it."""
        return (0.75 * tray(poses) + 0.25 * damaged(tray(poses), *POSES[4][:2])).round().astype(np.uint8)

    for name, pixels in {
        "good/whole": tray(POSES),
        "bad/stained": stained(POSES),
        "bad/missing": tray(POSES[1:]),
        "bad/small-and-stained": stained([(*POSES[0], 0.85), *POSES[1:]]),
    }.items():
        write_image(tmp_path / f"test/{name}.png", pixels)
    ncedge.evaluate(tray_bundle, tmp_path / "test", report=tmp_path / "report.html", backend="cpu")
    page.goto((tmp_path / "report.html").as_uri())
    card = page.locator(".card", has_text="bad/stained")
    assert "23 in all" in page.inner_text("#facts") and "5 of 6 pieces pass" in card.text_content()
    assert (card.locator(".piece").count(), card.locator(".piece.passes").count()) == (6, 5)
    page.get_by_label("Limit", exact=True).fill("100")
    page.locator("#escapes .card", has_text="6 of 6 pieces pass").filter(has_text="bad/stained").wait_for()
    assert page.inner_text("#escape-total b") == "1 of 3"


def test_on_a_belt_with_no_sensor_each_piece_is_one_part_and_so_is_a_lone_fragment(tray_bundle, tmp_path):
    poses = [(450, 70, 10), (520, 190, 100), (640, 70, -60)]
    belt = damaged(frame_of(key(), poses, np.random.default_rng(1), (1500, TRAY[1])), *poses[1][:2])
    cv2.circle(belt, (1150, 130), 12, (114, 171, 190), -1)

    class Camera(Source):
        def __iter__(self):
            began = time.monotonic()
            for x in range(0, 1100, 45):
                yield Frame("", belt[:, x : x + TRAY[0]].copy(), taken=began + x / 450, arrived=began + x / 450)

    keys = {"belt": {"moves": "left", "in_view": 0.35, "eject_after": 900}, "timeout": 900, "backend": "cpu"}
    with closing(Station(from_bundles([tray_bundle], "0", data=tmp_path, **keys))) as station:
        station.sources["camera"], parts = Camera("belt"), []
        station.listeners.append(lambda entry: parts.append((entry.part.trigger, entry.part.verdict)))
        station.follow("camera")
    assert parts == [(1, "pass"), (2, "reject"), (3, "pass"), (4, "reject")]


def test_a_part_that_turns_is_aligned_with_no_option(tiny_yaml, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(24):
        write_image(tmp_path / f"good/{index}.png", frame_of(key(), [anywhere(rng)], rng))
    model = ncedge.train(tmp_path / "good", tmp_path / "model", config=tiny_yaml)
    poses = [anywhere(rng) for _ in range(8)]
    with ncedge.Inspector(model.export(tmp_path / "bundle", target="onnx", precision="fp32"), "cpu") as inspector:
        good = inspector.inspect_batch([frame_of(key(), [pose], rng) for pose in poses])
        bad = inspector.inspect_batch([damaged(frame_of(key(), [pose], rng), *pose[:2]) for pose in poses])
    assert sum(each.verdict != "pass" for each in good) <= 1 and {each.verdict for each in bad} == {"reject"}
    assert np.array([(each.pieces[0].x, each.pieces[0].y) for each in good]) == pytest.approx(
        np.array(poses)[:, :2], abs=3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"piece": "a.png"}, "IMAGE:X,Y,W,H"),
        ({"piece": "{image}:500,0,50,50"}, "lies outside"),
        ({"piece": "{image}:100,100,5,5"}, "covers less than"),
        ({"piece": "{image}:100,100,50,50", "count": "nut"}, "cannot go with"),
    ],
)
def test_a_piece_that_cannot_be_used_is_refused(plate, good_image, tiny_yaml, tmp_path, options, message):
    options = {name: text.format(image=good_image) for name, text in options.items()}
    with pytest.raises(ncedge.NcedgeError, match=message):
        ncedge.train(plate, tmp_path / "model", config=tiny_yaml, **options)
