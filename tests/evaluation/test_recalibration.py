"""`calibrate`: new limits and settings, without training."""

import json

import cv2
import numpy as np

from ncedge import Inspector
from ncedge.demo.drawing import draw_part
from ncedge.imaging.decoding import write_image
from ncedge.runtime.bundle import Bundle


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


def test_review_band_and_minimum_region_change_without_training(ncedge, own_bundle, plate, inspector, bad_image):
    good = plate / "test/good/000.png"
    score, reject = inspector.inspect(good).score, inspector.inspect(bad_image)
    assert ncedge("calibrate", own_bundle, "--review", 0.9 * score)[0] == 0
    assert [r.verdict for r in Inspector(own_bundle, "cpu").inspect_batch([good, bad_image])] == ["review", "reject"]
    assert Inspector(own_bundle, "cpu", review=1).inspect(good).verdict == "pass"
    assert reject.axis == "structural" and reject.branches["set-cnn"] > 2
    assert ncedge("calibrate", own_bundle, "--review", 1, "--min-region", 10**6)[0] == 0
    assert Inspector(own_bundle, "cpu").inspect(bad_image).verdict == "reject"  # no region explains `set-cnn`

    speck = cv2.circle(cv2.imread(str(plate / "train/good/005.png")), (256, 200), 28, (0, 0, 255), -1)
    found = inspector.inspect(speck)
    largest = max(region.area for region in found.regions)
    assert ncedge("calibrate", own_bundle, "--min-region", largest + 1)[0] == 0
    assert Inspector(own_bundle, "cpu").inspect(speck).reason == f"no region reaches {largest + 1} pixels"
    assert Inspector(own_bundle, "cpu", min_region=largest).inspect(speck).verdict == "reject"


def test_a_score_becomes_the_limit(ncedge, own_bundle, inspector, bad_image):
    score = inspector.inspect(bad_image).score
    for limit, expected in ((score / 2, ("reject", 2)), (2.5, ("pass", 0.8))):
        assert ncedge("calibrate", own_bundle, "--limit", limit)[0] == 0
        result = Inspector(own_bundle, "cpu").inspect(bad_image)
        assert (result.verdict, round(result.score, 4)) == expected
    assert "set by hand" in ncedge("info", own_bundle)[1]
