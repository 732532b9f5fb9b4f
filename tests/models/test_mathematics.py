"""The detector's mathematics, against plain references written from the equations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ncedge.formats.products import Geometry
from ncedge.fusion import p_norm
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tiling import Tiling
from tests.tensors import randn, seeds


@given(seeds, st.integers(2, 700), st.integers(1, 300))
def test_coreset_makes_the_plain_greedy_choices(seed, count, size):
    points = randn(seed, count, 5).double()
    distances, expected = cdist(points, points), [0]
    while len(expected) < min(size, count):
        expected.append(int(distances[expected].min(0).argmax()))
    assert sorted(greedy_coreset(points, size).tolist()) == sorted(expected)


def test_coreset_never_repeats_a_point_even_among_duplicates():
    assert len(set(greedy_coreset(randn(0, 3, 8).repeat(200, 1), 50).tolist())) == 50


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=5), st.floats(1, 16))
def test_p_norm_matches_the_definition_and_cannot_overflow(scores, p):
    expected = sum(score**p for score in scores) ** (1 / p)
    assert p_norm(torch.tensor([scores]), p, torch).item() == pytest.approx(expected, rel=1e-4, abs=1e-9)


@given(st.integers(8, 70), st.integers(8, 70), st.integers(8, 24))
def test_tiles_stitch_back_into_the_frame(rows, columns, side):
    tiling = Tiling(Geometry(size=(columns, rows), tile=(min(side, columns), min(side, rows)), patch=1), 1)
    frames = randn(0, 2, 3, rows, columns)
    assert torch.equal(tiling.stitch(tiling.cut(frames).flatten(2).transpose(1, 2)), frames)
