"""`calibrate`: new limits and settings, without training."""

import json
import math
import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncedge import Inspector
from ncedge.calibration.trade_off import TradeOff
from ncedge.datasets.folders import images_in
from ncedge.demo.drawing import draw_part
from ncedge.imaging.decoding import write_image
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.deciding import Rules
from tests.drawn import draw_plates, paint


def test_calibrate_sets_the_limit_from_the_stations_images(ncedge, own_bundle, tmp_path, bad_image):
    rng = np.random.default_rng(5)
    for index in range(39):  # a softer lens than in training
        write_image(tmp_path / f"good/{index}.png", cv2.GaussianBlur(draw_part(rng)[0], (0, 0), 1.2))
    graphs = {role: part for role, part in Bundle.open(own_bundle).manifest.parts.items() if "graph" in role}
    status, out, _ = ncedge("calibrate", own_bundle, tmp_path / "good", "--false-reject", 0.11, "--backend", "cpu")
    assert status == 0 and "plate: the limit is" in out
    assert graphs.items() <= Bundle.open(own_bundle).manifest.parts.items()
    lines = ncedge("run", own_bundle, tmp_path / "good", "--json", "--backend", "cpu")[1].splitlines()
    assert sum(json.loads(line)["verdict"] == "reject" for line in lines) == 4
    assert ncedge("calibrate", own_bundle, bad_image)[0] == 1


def test_review_band_and_minimum_region_change_without_training(
    ncedge, own_bundle, plate, inspector, pipeline, bad_image
):
    good = plate / "test/good/000.png"
    score, reject = inspector.inspect(good).score, inspector.inspect(bad_image)
    assert ncedge("calibrate", own_bundle, "--review", 0.9 * score)[0] == 0
    assert [r.verdict for r in Inspector(own_bundle, "cpu").inspect_batch([good, bad_image])] == ["review", "reject"]
    assert Inspector(own_bundle, "cpu", review=1).inspect(good).verdict == "pass"
    assert reject.axis == "structural" and pipeline.inspect(bad_image).findings.evidence(Rules()).score_off_map > 1
    assert ncedge("calibrate", own_bundle, "--review", 1, "--min-region", 10**6)[0] == 0
    assert Inspector(own_bundle, "cpu").inspect(bad_image).verdict == "reject"  # no region explains `set-cnn`

    speck = cv2.circle(cv2.imread(str(plate / "train/good/005.png")), (256, 200), 5, (0, 0, 255), -1)
    found = inspector.inspect(speck)
    largest = max(region.area for region in found.regions)
    assert ncedge("calibrate", own_bundle, "--min-region", largest + 1)[0] == 0
    assert Inspector(own_bundle, "cpu").inspect(speck).reason == f"no region reaches {largest + 1} pixels"
    assert Inspector(own_bundle, "cpu", min_region=largest).inspect(speck).verdict == "reject"


def test_a_score_becomes_the_limit(ncedge, own_bundle, inspector, bad_image):
    before = inspector.inspect(bad_image)
    score = before.score
    for limit, expected in ((score / 2, ("reject", 2)), (1.25 * score, ("pass", 0.8))):
        assert ncedge("calibrate", own_bundle, "--limit", limit)[0] == 0
        result = Inspector(own_bundle, "cpu").inspect(bad_image)
        assert (result.verdict, round(result.score, 4)) == expected
        assert np.allclose(result.heatmap() / result.score, before.heatmap() / score, atol=1e-4)
    assert "by hand" in ncedge("info", own_bundle)[1]


def test_calibrating_on_defects_is_refused_unless_the_user_insists(ncedge, own_bundle, tmp_path):
    rng, before = np.random.default_rng(1), Bundle.open(own_bundle).manifest
    for index in range(10):
        write_image(tmp_path / f"parts/{index}.png", paint(draw_part(rng)[0], 150 + 15 * index, 170, index))
    status, _, err = ncedge("calibrate", own_bundle, tmp_path / "parts")
    assert status == 1 and "look defective" in err and str(tmp_path / "parts/4.png") in err
    assert Bundle.open(own_bundle).manifest == before
    assert ncedge("calibrate", own_bundle, tmp_path / "parts", "--force")[0] == 0


def test_a_lone_defect_is_left_out_and_a_rate_is_not_extrapolated(ncedge, own_bundle, tmp_path, inspector, bad_image):
    images = images_in(draw_plates(tmp_path / "good", 12, 3))
    status, out, err = ncedge("calibrate", own_bundle, *images, bad_image, "--false-reject", 0.005, "--backend", "cpu")
    assert status == 0 and f"Left out {bad_image}" in err and "Expect about 7.7%" in out
    product = Bundle.open(own_bundle).manifest.products[0]
    assert product.limit_factor <= max(inspector.inspect(path).score for path in images) + 1e-6
    assert "from 12 good images, for 7.69% false rejects" in product.limit_origin


@pytest.mark.parametrize("with_good_images", [False, True])
def test_defects_show_the_trade_off_and_change_nothing(ncedge, own_bundle, plate, with_good_images):
    before, good = Bundle.open(own_bundle).manifest, [plate / "test/good"] * with_good_images
    status, out, _ = ncedge(
        "calibrate", own_bundle, *good, "--defects", plate / "test/paint", "--defects", plate / "test/stain"
    )
    assert status == 0 and Bundle.open(own_bundle).manifest == before
    today = next(line for line in out.splitlines() if "today" in line)
    assert (
        re.match(rf"1.000 +\d+ of {4 if good else 30} +[\d.]+% to [\d.]+% +[01] of 2 ", today) and "recommended" in out
    )
    assert "seems to be a good part" in ncedge("calibrate", own_bundle, "--defects", plate / "test")[2]


@given(
    st.lists(st.floats(0.3, 2), min_size=1, max_size=40),
    st.lists(st.floats(0.5, 3) | st.just(math.inf), min_size=1, max_size=20),
)
def test_no_limit_within_the_allowance_has_fewer_escapes_than_the_recommended_one(good, defective):
    found = TradeOff(np.round(good, 2), np.round(defective, 2), 0.1)
    allowed = [pair for pair in map(found.mistakes, np.arange(0.205, 3.1, 0.01)) if pair[0] <= 0.1 * len(good)]
    assert found.mistakes(found.recommended())[::-1] == min(pair[::-1] for pair in allowed)
    assert {1, found.recommended()} <= set(found.limits())
