"""A part of another colour is rejected, and another light is not."""

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis

from ncedge.branches.colour import deviation
from ncedge.demo.drawing import draw_part


def part():
    return draw_part(np.random.default_rng(11), move=False)[0]


def test_the_deviation_is_the_mahalanobis_distance_to_the_nearest_look():
    rng = np.random.default_rng(0)
    colours, looks, spread = rng.normal(size=(2, 3)), rng.normal(size=(4, 2, 3)), rng.normal(size=(6, 9))
    state = {"looks": looks, "whitening": np.linalg.inv(np.linalg.cholesky(spread @ spread.T)).T}
    expected = min(mahalanobis(colours.ravel(), look.ravel(), np.linalg.inv(spread @ spread.T)) for look in looks)
    found = deviation(torch.tensor(colours)[None], {name: torch.tensor(each)[None] for name, each in state.items()})
    assert found.item() == pytest.approx(expected)


@pytest.mark.parametrize("gains", [(0.6, 1, 0.7), (0.7, 0.7, 1.1), (0.55, 0.55, 0.55)], ids=["green", "red", "dark"])
def test_a_part_of_another_colour_is_rejected_for_it(inspector, gains):
    pixels = part()
    pixels[42:342, 50:462] = cv2.multiply(pixels[42:342, 50:462], (*gains, 0))
    result = inspector.inspect(pixels)
    assert result.verdict == "reject" and (result.product is None or result.branches["colour"] > 1.2)


@pytest.mark.parametrize("gains", [(0.8, 0.8, 0.8), (1.2, 1.2, 1.2), (0.95, 1, 1.05), (1.05, 1, 0.95)])
def test_another_light_is_no_other_colour(inspector, gains):
    assert inspector.inspect(cv2.multiply(part(), (*gains, 0))).branches["colour"] < 1
