"""Calibration and limits, on made-up scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncedge.calibration.limits import calibrate, promise, upper_limit
from ncedge.settings.config import Fusion
from ncedge.settings.loading import PRESETS, load_config

FLOORS, WEIGHTS = np.full(2, 0.1), np.ones(2)


def test_the_papers_calibration_divides_by_the_99th_percentile():
    raw = np.random.default_rng(0).uniform(1, 2, (200, 2)) * [1, 50]
    calibration = calibrate(raw, FLOORS, WEIGHTS, Fusion(), 0.05)
    expected = np.linalg.norm(raw / np.percentile(raw, 99, axis=0), 6, axis=1)
    assert calibration.score(raw, 6) * calibration.limit == pytest.approx(expected)
    assert (calibration.score(raw, 6) > 1).mean() == pytest.approx(0.05, abs=0.005)


def test_matched_medians_put_unlike_branches_on_one_scale():
    raw = np.exp(np.random.default_rng(0).normal(0, [0.05, 0.3], (300, 2)))
    calibration = calibrate(raw, FLOORS, WEIGHTS, Fusion(quantile=0.9, median=0.8), 0.05)
    found = np.quantile((raw / calibration.reference) ** calibration.exponent, [0.5, 0.9], axis=0)
    assert pytest.approx(np.array([[0.8, 1]] * 2), abs=1e-3) == found.T


@pytest.mark.parametrize("preset", PRESETS)
def test_the_default_rate_is_five_percent(preset):
    assert load_config(preset).false_reject == 0.05


@pytest.mark.parametrize(("images", "rate"), [(30, 0.1), (40, 0.05), (60, 0.05), (300, 0.01)])
@pytest.mark.parametrize("source", ["normal", "gumbel"])
def test_the_limit_rejects_the_share_that_was_asked_for(images, rate, source):
    draw = getattr(np.random.default_rng(0), source)
    samples, new = np.exp(draw(0, 0.1, (2000, images))), np.sort(np.exp(draw(0, 0.1, 200_000)))
    achieved = 1 - new.searchsorted([upper_limit(scores, rate) for scores in samples]).mean() / len(new)
    assert achieved == pytest.approx(rate, rel=0.15)


@given(st.integers(10, 200), st.sampled_from([0.001, 0.01, 0.05, 0.1]), st.integers(0, 99))
def test_no_two_images_decide_the_limit_and_it_never_lies_beyond_them(images, rate, seed):
    scores = np.sort(np.random.default_rng(seed).lognormal(0, 0.1, images))
    assert upper_limit(scores, rate) <= scores[-1] * (1 + 1e-9)
    high, higher = (upper_limit(np.r_[scores[:-2], odd, odd], rate) for odd in (10, 1000))
    assert high == higher < 2


def test_a_rate_that_the_images_cannot_support_gives_the_one_that_they_can():
    scores = np.random.default_rng(0).lognormal(0, 0.1, 30)
    assert upper_limit(scores, 0.001) == upper_limit(scores, 1 / 31)


def test_users_are_told_what_to_expect_and_what_a_lower_rate_needs():
    assert promise(60, 0.05) == "Expect about 5% of good parts to be rejected; 1% needs at least 99 images."
    assert promise(30, 0.01) == "Expect about 3.2% of good parts to be rejected; 1% needs at least 99 images."
    assert promise(200, 0.01) == "Expect about 1% of good parts to be rejected; 0.1% needs at least 999 images."
