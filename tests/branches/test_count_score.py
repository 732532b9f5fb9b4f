"""The counting score, against a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given

from ncedge.branches.counting.branch import Counting
from ncedge.branches.counting.examples import operating_gap
from ncedge.models.tensors import take
from ncedge.settings.counting import CountSettings
from tests.tensors import placed, randn, seeds


@given(seeds)
def test_count_score_is_the_reliability_weighted_deviation(seed):
    concepts = [{"name": name, "image": "x", "box": (0, 0, 1, 1), "extent": (0.2, 0.2)} for name in "ab"]
    branch = Counting(CountSettings(kind="count", encoder="e", concepts=concepts), placed())
    *good, query = randn(seed, 21, 2, 8).sigmoid().sort(descending=True).values
    state = branch.state({}, {"ranked": torch.stack(good)})
    expected = 0
    for concept, levels in enumerate(state["levels"]):
        for level in levels:
            counts = [int((image[concept] > level).sum()) for image in good]
            mean, deviation = np.mean(counts), max(np.std(counts), 0.3)
            weight = 1 / (1 + (deviation / (mean + 0.3) / 0.25) ** 2)
            expected += weight * abs(int((query[concept] > level).sum()) - mean) / deviation
    assert branch.deviations(query[None], take(state, None)).sum().item() == pytest.approx(expected, rel=1e-4)


def test_operating_points_lie_in_the_gap_however_low_the_confidences():
    confidences = torch.tensor([0.09, 0.08, 0.07, 0.01, 0.005]) * (1 + 0.05 * randn(0, 30, 5))
    usual, bottom, top = operating_gap(confidences)
    assert usual == 3 and 0.009 < bottom < 0.012 and 0.06 < top < 0.07
