"""Quantised layers, against whole-number arithmetic in NumPy and against the float layers that they replace."""

import platform
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

from ncedge.models import quantised
from ncedge.models.quantised import QuantisedConv, QuantisedLinear
from ncedge.models.tensors import dots
from tests.tensors import randn, seeds

kernels_are_exact = quantised._kernels_are_exact


@pytest.fixture(scope="module", params=["kernels", "floats"], autouse=True)
def arithmetic(request):
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        if request.param == "floats":
            patch.setattr(quantised, "_kernels_are_exact", lambda: False)
        yield


def linear(seed):
    torch.manual_seed(seed)
    layer, step, centre = nn.Linear(32, 24), 0.02 + 0.02 * torch.rand(32), randn(seed, 32)
    return layer, QuantisedLinear(layer, step, centre, mean=centre - 100 * step), step, centre


@given(seeds)
def test_a_linear_layer_multiplies_whole_numbers_and_clips_the_rest(seed):
    _, integer, step, centre = linear(seed)
    levels = np.random.default_rng(seed).integers(-200, 200, (2, 9, 32))
    found = integer(centre + step * (torch.from_numpy(levels) + 0.3))
    sums = levels.clip(-128, 127) @ integer.weight.long().numpy()
    assert found.numpy() == pytest.approx(sums * integer.weight_step.numpy() + integer.bias.numpy(), abs=1e-5)


@given(seeds)
def test_rounded_weights_leave_no_error_on_the_mean_input(seed):
    layer, integer, step, centre = linear(seed)
    mean = (centre - 100 * step)[None]
    assert integer(mean) == pytest.approx(layer(mean), abs=1e-5)
    near = mean + 0.2 * randn(seed + 1, 50, 32).clamp(-2, 2)
    assert integer(near) == pytest.approx(layer(near), abs=0.04)


@pytest.mark.parametrize("lowest", [0, -128])
@given(seeds)
def test_a_convolution_multiplies_whole_numbers(lowest, seed):
    torch.manual_seed(seed)
    layer, levels = nn.Conv2d(8, 16, 3, 2, 1), np.random.default_rng(seed).integers(lowest, 160, (2, 8, 7, 9))
    integer = QuantisedConv(layer, torch.tensor(0.05))
    windows = sliding_window_view(np.pad(levels.clip(max=127), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    sums = np.einsum("nchwyx,ocyx->nhwo", windows[:, :, ::2, ::2], integer.weight.long().numpy())
    found = integer(0.05 * torch.from_numpy(levels)).permute(0, 2, 3, 1).numpy()
    assert found == pytest.approx(0.05 * sums * integer.weight_step.numpy() + layer.bias.numpy(), abs=1e-4)
    errors = integer.weight - layer.weight / integer.weight_step[:, None, None, None]
    assert errors.sum((2, 3)).abs().max() <= 0.501


@given(seeds)
def test_two_products_fit_in_16_bits(seed):
    for integer in (linear(seed)[1], QuantisedConv(nn.Conv2d(8, 16, 3), torch.tensor(1.0))):
        assert 63 <= integer.weight.abs().max() <= (2**15 - 1) // (2 * 255)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="PyTorch has these operators only on x86")
def test_this_pytorch_has_the_operators_that_are_not_public():
    """Without them training gives the same results, so nothing else would show that it has become slow."""
    assert kernels_are_exact()
    points, rows = randn(0, 1, 9, 16), randn(1, 1, 5, 16)
    with torch.profiler.profile() as profile:
        assert dots(points, rows) == pytest.approx(points.numpy() @ rows[0].numpy().T, abs=1e-5)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}


def test_no_product_runs_on_a_reference_kernel(capfd):
    """Those are exact too, but training would take hours."""
    frames = torch.rand(1, 64, 20, 20)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        QuantisedConv(nn.Conv2d(64, 64, 3), torch.tensor(0.01))(frames)
        linear(0)[1](randn(0, 2, 400, 32))
    assert not re.findall(r"(?:matmul|convolution),ref.*", capfd.readouterr().out)
