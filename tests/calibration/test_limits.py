"""Calibration and limits, on made-up scores."""

import math

import numpy as np
import pytest

from ncedge.calibration.limits import (
    Fusion,
    calibrate,
    defective,
    images_needed,
    oddest_tenth,
    support,
    suspects,
    upper_limit,
)


def test_the_papers_calibration_divides_by_the_99th_percentile():
    raw = np.random.default_rng(0).uniform(1, 2, (200, 2)) * [1, 50]
    calibration = calibrate(raw, np.zeros(2) + 0.1, np.ones(2), Fusion(), 0.05)
    assert calibration.branches(raw) == pytest.approx(raw / np.percentile(raw, 99, axis=0))
    assert (calibration.score(raw, 6) > 1).mean() == pytest.approx(0.05, abs=0.005)


def test_the_papers_quantile_takes_every_image_but_the_limit_still_leaves_out_a_suspect():
    raw = np.random.default_rng(0).normal(0.4, 0.01, (40, 2))
    raw[7, 1] = 0.9
    calibration = calibrate(raw, np.full(2, 0.1), np.ones(2), Fusion(trim=False), 0.05)
    assert calibration.reference == pytest.approx(np.percentile(raw, 99, axis=0))
    assert calibration.limit <= np.delete(calibration.limit * calibration.score(raw, 6), 7).max()


def test_matched_medians_put_unlike_branches_on_one_scale():
    raw = np.exp(np.random.default_rng(0).normal(0, [0.05, 0.3], (300, 2)))
    calibration = calibrate(raw, np.zeros(2) + 0.1, np.ones(2), Fusion(quantile=0.9, median=0.8), 0.05)
    assert (
        pytest.approx(np.array([[0.8, 1]] * 2), abs=1e-3)
        == np.quantile(calibration.branches(raw), [0.5, 0.9], axis=0).T
    )


@pytest.mark.parametrize(("images", "rate"), [(19, 0.05), (60, 0.05), (300, 0.01), (30, 0.01)])
def test_the_limit_rejects_the_share_that_was_asked_for(images, rate):
    samples = np.random.default_rng(0).exponential(size=(3000, images))
    achieved = np.mean([math.exp(-upper_limit(scores, rate)) for scores in samples])
    assert achieved == pytest.approx(rate, rel=0.15 if rate * (images + 1) >= 1 else 0.5)  # else extrapolated


def test_users_are_told_what_their_images_support():
    assert images_needed(0.01) == (99, 299)
    assert "extrapolated" in support(98, 0.01) and "on average" in support(99, 0.01)
    assert support(299, 0.01) == "299 images support 1% false rejects."


def test_branches_that_agree_show_a_defect_that_none_is_sure_of():
    raw = np.random.default_rng(0).lognormal(0, 0.1, (200, 4))
    raw[3], raw[5, 0] = 1.33, 1.33
    assert defective(raw, np.full(4, 0.1)).nonzero()[0].tolist() == [3]
    assert not defective(np.ones((20, 4)), np.ones(4)).any()


def test_a_defect_among_few_images_need_not_stand_out_as_far_as_among_many():
    for images, found in ((6, []), (20, [0]), (200, [])):
        logs = np.tile(np.linspace(-0.2, 0.2, images)[:, None], 4)
        logs[-1] = np.median(logs) + 3.5 * (np.quantile(logs[:, 0], 0.75) - np.median(logs))
        assert defective(np.exp(logs[::-1]), np.full(4, 0.1)).nonzero()[0].tolist() == found


def test_an_image_that_stands_alone_need_not_stand_out_as_far():
    for second, found in ((1.2, [19]), (2.0, [])):
        spreads = np.array([*np.linspace(-1, 0, 10), 0, 0.5, 0.5, 1, 1, 1, 1, 1, second, 3])
        assert defective(np.exp(np.tile(0.1 * spreads[:, None], 4)), np.full(4, 0.1)).nonzero()[0].tolist() == found


def test_the_oddest_tenth_is_judged_over_all_branches_and_is_empty_among_few_or_equal_images():
    raw, floors = np.exp(np.random.default_rng(0).normal(0, 0.1, (40, 4))), np.full(4, 0.1)
    raw[[3, 9, 20, 31]] = 1.25
    assert oddest_tenth(raw, floors).nonzero()[0].tolist() == [3, 9, 20, 31]
    assert not oddest_tenth(raw[:9], floors).any() and not oddest_tenth(np.ones((40, 4)), floors).any()


def test_one_defective_good_image_does_not_drag_the_limit():
    raw = np.random.default_rng(0).normal(0.4, 0.01, (40, 2))
    raw[7, 1] = 0.9
    floors = np.full(2, 0.1)
    assert suspects(raw, floors).nonzero()[0].tolist() == [7]
    assert calibrate(raw, floors, np.ones(2), Fusion(), 0.01).score(np.array([0.4, 0.6]), 6) > 1
