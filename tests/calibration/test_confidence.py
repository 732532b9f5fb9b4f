"""Confidence bounds, against SciPy."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ncedge.calibration.confidence import rate_bounds


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_bounds_are_the_exact_binomial_ones(mistakes, right):
    images = max(1, mistakes + right)
    assert rate_bounds(mistakes, images) == pytest.approx(tuple(binomtest(mistakes, images).proportion_ci()), abs=1e-8)
