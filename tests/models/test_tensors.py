import numpy as np
import pytest

from ncedge.models.tensors import dots
from tests.tensors import randn


@pytest.mark.parametrize("leading", [(), (1,), (3,)])
@pytest.mark.parametrize("points", [0, 1, 70])
def test_dots_are_those_of_numpy(leading, points):
    left, right = randn(0, *leading, 24, points).mT, randn(1, *leading, 24, 50).mT
    assert dots(left, right).numpy() == pytest.approx(np.einsum("...ld,...rd->...lr", left, right), abs=1e-4)
