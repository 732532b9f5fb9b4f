"""What the report knows of each image: its verdict at any limit, and a picture within the budget."""

import json
from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ncedge.datasets.layouts import Sample
from ncedge.evaluation import report_pictures
from ncedge.evaluation.report_limits import UNIT, verdict_at, verdict_steps
from ncedge.evaluation.report_pictures import Subject, draw_pictures, pack_heat
from ncedge.runtime.deciding import Rules
from ncedge.runtime.findings import Count


@given(
    seed=st.integers(0, 1000),
    score=st.floats(0.3, 2),
    review=st.sampled_from([None, 0.6, 0.9]),
    min_region=st.sampled_from([0, 3000, 20_000]),
    trouble=st.sampled_from([{}, {}, {}, {"unknown": True}, {"counts": (Count("nut", 1, 2, 1, [], veto=True),)}]),
)
def test_the_steps_give_the_rules_verdict_at_every_limit(
    pipeline, good_image, seed, score, review, min_region, trouble
):
    findings, rules = pipeline.inspect(good_image).findings, Rules(review, min_region)
    cells = 2 * np.random.default_rng(seed).random((5, 6), np.float32) ** 6
    anomaly = replace(findings.unfiltered, values=cv2.resize(cells, findings.unfiltered.values.shape[::-1]))
    local = tuple(branch for branch in findings.branches if branch.info.local)
    findings = replace(findings, score=score, unfiltered=anomaly, branches=local, **trouble)
    steps = verdict_steps(findings, rules)
    for limit in {*range(200, 3500, 67), *(start - side for start, _ in steps[1:] for side in (0, 1))}:
        expected = next(verdict for start, verdict in reversed(steps) if start <= limit)
        assert verdict_at(findings, rules, limit / UNIT) == expected
    assert [verdict for _, verdict in steps] == ["reject"] if trouble else steps[-1][1] == "pass"


def test_noisy_pictures_keep_to_the_budget_and_mistakes_get_more_of_it(pipeline, bad_image, tmp_path, monkeypatch):
    """A hundredth of the images of a large report, in a hundredth of its room."""
    monkeypatch.setattr(report_pictures, "_BUDGET", report_pictures._BUDGET // 100)
    cv2.imwrite(str(tmp_path / "noise.bmp"), np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8))
    heat = pack_heat(pipeline.inspect(bad_image).findings.anomaly)
    pictures = draw_pictures(
        [Subject(Sample(tmp_path / "noise.bmp", None), heat, weight) for weight in [12] + [1] * 19]
    )
    assert len(json.dumps(pictures)) < 22e6 / 100
    assert all(picture["heat"] for picture in pictures) and pictures[0]["size"][0] > 2 * pictures[1]["size"][0]
