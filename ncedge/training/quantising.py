"""Choosing the INT8 scales of the encoders, before the first image is learned.

They come from drawn frames of every brightness, colour and grain. One product's good images would leave channels
idle that a defect or a later product needs.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ncedge.formats.products import Geometry
from ncedge.models.encoders import Encoder, load_encoder, patch_size
from ncedge.models.quantised import LEVELS, quantisable_layers
from ncedge.models.tensors import Tensors, prefixed
from ncedge.settings.config import Config

log = logging.getLogger(__name__)

_FRAMES = 8
_SIDE = 14  # patches
_SMOOTHING = 0.65  # 0 gives all channels of a linear layer one step, and 1 gives each its own
_HEADROOM = 1.1
_CLIPPED = 2e-5  # share of a convolution's inputs that may lie beyond the last level
_MOST_CHANGE = 0.4  # mean distance between an encoder's unit patches and their quantised forms


@torch.no_grad()
def choose_scales(config: Config, weights: Mapping[str, Path]) -> Tensors:
    """The `step` of each layer's input, and a linear layer's `centre` and `mean`, as `<encoder>.<layer>.<name>`."""
    scales: Tensors = {}
    for name in config.used_encoders:
        readers = [each for each in config.readers.values() if each.encoder == name]
        if config.counting in readers:  # INT8's noise can tip a count, and backends would then disagree
            continue
        depths, patch = {max(depth for branch in readers for depth in branch.depths)}, patch_size(weights[name])
        size, rng = (_SIDE * patch, _SIDE * patch), np.random.default_rng(0)
        encoder = load_encoder(weights[name], depths, Geometry(size=size, tile=size, patch=patch), attention=False)
        frames = torch.from_numpy(np.stack([_collage(size[0], rng) for _ in range(_FRAMES)])).permute(0, 3, 1, 2)
        found, grid = _scales(encoder, frames), encoder.grids[max(depths)]
        before = encoder(frames[:1]).patches(depths, grid)
        encoder.quantise(found)
        if (encoder(frames[:1]).patches(depths, grid) - before).norm(dim=2).mean() <= _MOST_CHANGE:
            scales |= prefixed(found, name)
        else:
            log.warning("The encoder %s stays in float, because INT8 changes it too much", name)
    return scales


def _scales(encoder: Encoder, frames: Tensor) -> Tensors:
    names, scales = {layer: name for name, layer in quantisable_layers(encoder.network).items()}, {}

    def measure(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        found = _linear_scales(*inputs) if isinstance(layer, nn.Linear) else _convolution_scales(*inputs)
        scales.update(prefixed({key: _coarse(value) for key, value in found.items()}, names[layer]))

    hooks = [layer.register_forward_pre_hook(measure) for layer in names]
    encoder(frames)
    for hook in hooks:
        hook.remove()
    return scales


def _linear_scales(values: Tensor) -> Tensors:
    low, high = values.flatten(0, -2).aminmax(dim=0)
    reach = (high - low).clamp(min=1e-6) / 2
    reach = reach.clamp(min=reach.median() / 2)
    step = _HEADROOM * reach.max() * (reach / reach.max()) ** _SMOOTHING / LEVELS
    # Behind a GELU nothing comes below the lowest value, so all spare levels go above the highest.
    one_sided = low.min() > -0.2
    centre = low.min() + LEVELS * step if one_sided else (low + high) / 2
    return {"step": step, "centre": centre, "mean": values.flatten(0, -2).mean(0)}


def _convolution_scales(values: Tensor) -> Tensors:
    largest = values.abs().flatten().topk(1 + int(_CLIPPED * values.numel())).values[-1]
    return {"step": largest.clamp(min=1e-6) / LEVELS}


def _coarse(values: Tensor) -> Tensor:
    """Without the last digits, in which machines differ."""
    return values.bfloat16().float()


def _collage(side: int, rng: np.random.Generator) -> np.ndarray:
    """(side, side, 3) float32 RGB: discs, boxes and lines of many sizes on a plain ground."""
    frame, saturation = np.full((side, side, 3), rng.choice([0, 255, 128]), np.float32), rng.uniform()
    sizes = 1 + 0.3 * side * rng.uniform(0.03, 1, rng.choice([12, 80, 600])) ** 3
    for size in np.sort(sizes)[::-1]:
        colour = ((1 - saturation) * rng.uniform(0, 255) + saturation * rng.uniform(0, 255, 3)).tolist()
        start = rng.integers(0, side, 2)
        end = (start + size * rng.normal(0, 2, 2)).astype(int).tolist()
        match rng.integers(3):
            case 0:
                cv2.circle(frame, start.tolist(), int(size), colour, -1)
            case 1:
                cv2.rectangle(frame, start.tolist(), end, colour, -1)
            case _:
                cv2.line(frame, start.tolist(), end, colour, int(rng.integers(1, 4)))
    grain = rng.normal(0, rng.choice([0, 2, 12]), (side, side, 1))
    return (cv2.GaussianBlur(frame, (0, 0), rng.uniform(0.3, 1.5)) + grain).clip(0, 255).astype(np.float32)
