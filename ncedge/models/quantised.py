"""Layers that multiply whole numbers of 8 bits, in the symmetric form that TensorRT takes."""

import logging
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.models.tensors import Tensors, scope

log = logging.getLogger(__name__)

LEVELS = 127  # of an input, on each side of zero
_WEIGHT_LEVELS = 63  # a CPU without VNNI adds pairs of products in 16 bits, which larger weights would overflow
_UNSIGNED_ZERO = LEVELS + 1
_LEAST_CHANNELS = 8  # the layers that read pixels stay in float, which keeps faint defects
_PLAIN_FLOATS: Any = (1.0, 0, torch.float32, "none", [], "")  # what oneDNN's kernels are to give


def quantisable_layers(network: nn.Module) -> dict[str, Any]:
    layers = network.named_modules()
    return {name: layer for name, layer in layers if type(layer) is nn.Linear or _is_plain_convolution(layer)}


def _is_plain_convolution(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros" or isinstance(layer.padding, str):
        return False
    return layer.groups == 1 and layer.in_channels >= _LEAST_CHANNELS


def quantise_layers(network: nn.Module, scales: Tensors) -> None:
    """Replace each layer that has scales."""
    for name, layer in quantisable_layers(network).items():
        if own := scope(scales, name):
            quantised = QuantisedLinear(layer, **own) if isinstance(layer, nn.Linear) else QuantisedConv(layer, **own)
            network.set_submodule(name, quantised)


class Quantised(nn.Module):
    """It computes in one of three ways, which differ only in the last digits of a float.

    Training on a CPU uses integer kernels. Elsewhere, and in the FP32 graph, the whole numbers are held in floats.
    With `explicit` set it can only be traced, and leaves QuantizeLinear and DequantizeLinear in the graph.
    """

    weight: Tensor  # int8
    weight_step: Tensor  # (output channels,)
    step: Tensor  # (), of the input
    bias: Tensor | None
    zero: Tensor
    zeros: Tensor

    def __init__(self, weight: Tensor, weight_step: Tensor, step: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.explicit = False
        weight = weight.to(torch.int8)
        tensors = {"weight": weight, "weight_step": weight_step, "step": step, "bias": bias}
        for name, tensor in (
            tensors | {"zero": weight.new_zeros(()), "zeros": weight.new_zeros(len(weight_step))}
        ).items():
            self.register_buffer(name, tensor)

    def operands(self, values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """The input and the weight, whose output channels lie along `axis`, as Q/DQ pairs."""
        whole = _onnx("QuantizeLinear", values, self.step, self.zero, torch.int8)
        return (
            _onnx("DequantizeLinear", whole, self.step, self.zero, torch.float32),
            _onnx("DequantizeLinear", self.weight, self.weight_step, self.zeros, torch.float32, axis=axis),
        )


class QuantisedLinear(Quantised):
    """Each input channel is first moved and scaled to fill the levels, and the weights undo that (SmoothQuant)."""

    gain: Tensor
    offset: Tensor
    bias: Tensor

    def __init__(self, layer: nn.Linear, step: Tensor, centre: Tensor, mean: Tensor) -> None:
        weight = layer.weight * step
        weight_step = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        weight = (weight / weight_step[:, None]).round()
        bias = layer(mean) - weight_step * (weight @ ((mean - centre) / step))  # so that the mean input has no error
        super().__init__(weight.T.contiguous(), weight_step, torch.tensor(1.0), bias)
        self.register_buffer("gain", 1 / step)
        self.register_buffer("offset", -centre / step)

    def forward(self, values: Tensor) -> Tensor:
        if _uses_kernels(values):
            return self.in_integers(_whole(torch.addcmul(self.offset, values, self.gain)))
        values = values * self.gain + self.offset
        if self.explicit:
            return torch.matmul(*self.operands(values, axis=1)) + self.bias
        return _whole(values) @ self.weight.float() * self.weight_step + self.bias

    def in_integers(self, whole: Tensor) -> Tensor:
        # Unsigned, because with AVX-512 a signed input gets oneDNN's reference kernel, a thousand times slower.
        unsigned = whole.to(torch.int8).view(torch.uint8).add_(_UNSIGNED_ZERO)
        weights = (self._packed, self.weight_step, self.zeros.long(), self.bias)
        return torch.ops.onednn.qlinear_pointwise(unsigned, 1.0, _UNSIGNED_ZERO, *weights, *_PLAIN_FLOATS)

    @cached_property
    def _packed(self) -> object:
        return torch.ops.onednn.qlinear_prepack(self.weight.T.contiguous(), None)


class QuantisedConv(Quantised):
    def __init__(self, layer: nn.Conv2d, step: Tensor) -> None:
        weight_step = layer.weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / _WEIGHT_LEVELS
        # Each tap passes its rounding error to the next, so that the errors cancel on a smooth image.
        totals = (layer.weight.double() / weight_step[:, None, None, None]).flatten(2).cumsum(2).round()
        weight = F.pad(totals, (1, 0)).diff().view_as(layer.weight)
        super().__init__(weight, weight_step, step, None if layer.bias is None else layer.bias.detach())
        self.layout: Any = (layer.stride, layer.padding, layer.dilation, 1)

    def forward(self, values: Tensor) -> Tensor:
        if self.explicit:
            values, weight = self.operands(values, axis=0)
            return F.conv2d(values, weight, self.bias, *self.layout)
        whole = _whole(values / self.step)
        if _uses_kernels(values) and whole.amin() >= 0:  # as behind a ReLU; the kernel takes no sign
            return self.in_integers(whole)
        weight = self.weight * (self.step * self.weight_step)[:, None, None, None]
        return F.conv2d(whole, weight, self.bias, *self.layout)

    def in_integers(self, whole: Tensor) -> Tensor:
        weights = (self._packed, self.weight_step, self.zeros.long(), self.bias)
        return torch.ops.onednn.qconv_pointwise(
            whole.to(torch.int8).view(torch.uint8), float(self.step), 0, *weights, *self.layout, *_PLAIN_FLOATS
        )

    @cached_property
    def _packed(self) -> object:
        return torch.ops.onednn.qconv_prepack(self.weight, self.weight_step, float(self.step), 0, *self.layout, None)


def _whole(values: Tensor) -> Tensor:
    """In place."""
    return values.round_().clamp_(-LEVELS - 1, LEVELS)


def _onnx(operator: str, values: Tensor, scale: Tensor, zero: Tensor, dtype: torch.dtype, **attributes: int) -> Tensor:
    return torch.onnx.ops.symbolic(operator, [values, scale, zero], dict(attributes), dtype=dtype, shape=values.shape)


def _uses_kernels(values: Tensor) -> bool:
    return not torch.compiler.is_exporting() and values.is_cpu and _kernels_are_exact()


@cache
@torch.no_grad()
def _kernels_are_exact() -> bool:
    """Whether this PyTorch has integer kernels that are right on this CPU, even for the largest products."""
    with torch.random.fork_rng([]):  # training's random numbers must not depend on when this runs
        linear, convolution, one = nn.Linear(64, 64, bias=False), nn.Conv2d(64, 64, 3, bias=False), torch.ones(64)
    for layer in (linear, convolution):
        layer.weight.fill_(_WEIGHT_LEVELS)
    rows, cells = torch.full((64, 64), float(LEVELS)), torch.full((1, 64, 8, 8), float(LEVELS))
    try:
        return torch.equal(
            QuantisedLinear(linear, one, 0 * one, 0 * one).in_integers(rows), linear(rows)
        ) and torch.allclose(QuantisedConv(convolution, one[0]).in_integers(cells), convolution(cells))
    except (AttributeError, RuntimeError) as error:
        log.debug("PyTorch has no integer kernels here: %s", error)
        return False
