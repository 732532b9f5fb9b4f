"""The drift alarm."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from ncedge.demo.drawing import draw_part
from ncedge.station.drift import WINDOW, Drift


@pytest.mark.parametrize(
    ("change", "alarms"),
    [
        (lambda frame: frame, set()),
        (lambda frame: (frame * 0.7).astype(np.uint8), {"exposure"}),
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 2.5), {"focus"}),
        (lambda frame: cv2.multiply(frame, (0.95, 1, 1.05, 0)), {"balance"}),
    ],
)
def test_drift_in_exposure_focus_or_white_balance_raises_an_alarm_that_clears(pipeline, change, alarms):
    drift, rng = Drift(), np.random.default_rng(9)
    for each, expected in ((change, alarms), (lambda frame: frame, set())):
        for _ in range(WINDOW):
            drift.observe(pipeline.inspect(each(draw_part(rng)[0])))
        assert set(drift.alarms) == expected


def test_passing_scores_that_creep_towards_the_limit_raise_an_alarm(pipeline, good_image):
    drift, inspection = Drift(), pipeline.inspect(good_image)
    for _ in range(WINDOW):
        drift.observe(replace(inspection, result=replace(inspection.result, score=0.98)))
    assert list(drift.alarms) == ["score"]
