"""Frozen encoders: vision transformers through transformers, and CNNs through timm."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.errors import NcedgeError, describe
from ncedge.formats.products import Geometry
from ncedge.models.quantised import Quantised, quantise_layers
from ncedge.models.tensors import Tensors
from ncedge.models.tiling import Tiling
from ncedge.models.weights import settings

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_TRANSFORMERS = ("dinov2", "dinov2_with_registers", "vit")
_CNN_PATCH = 16
_PIXEL_CELL = 4


@dataclass
class Features:
    """An encoder's view of N frames, in float32."""

    maps: dict[float, Tensor]  # by depth: (N, channels, rows, columns)
    summary: Tensor  # (N, channels): the class token, or a CNN's mean feature
    attention: Tensor | None = None  # (N, rows, columns): where the summary comes from
    pixels: Tensor | None = None  # (N, 3, H, W) RGB from 0 to 255, for counters with a network of their own
    smooth: bool = False  # a CNN's cells are averaged with their neighbours, as in PatchCore

    def patches(self, depths: Collection[float], grid: tuple[int, int]) -> Tensor:
        """(N, rows × columns, D) unit vectors, to which every depth contributes equally."""
        parts = []
        for feature in (self.maps[depth] for depth in depths):
            if self.smooth:
                feature = F.avg_pool2d(feature, 3, 1, 1, count_include_pad=False)
            if feature.shape[2:] != grid:
                feature = F.interpolate(feature, grid, mode="bilinear")
            parts.append(unit(feature.flatten(2).transpose(1, 2)))
        return torch.cat(parts, dim=2) / math.sqrt(len(parts))


def unit(vectors: Tensor) -> Tensor:
    """Scale the last axis to length 1."""
    return vectors * vectors.square().sum(-1, keepdim=True).clamp(min=1e-12).rsqrt()


class Encoder(nn.Module):
    """Runs no further than the deepest of `depths`, which are fractions of its layers."""

    network: Any
    mean: Tensor
    std: Tensor
    widths: dict[float, int]  # channels at each depth
    grids: dict[float, tuple[int, int]]  # (rows, columns) at each depth

    def __init__(self, depths: Collection[float], layers: int, mean: Any, std: Any) -> None:
        super().__init__()
        self.layers = {depth: max(1, round(depth * layers)) for depth in sorted(depths)}  # counted from 1
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, 3, 1, 1))

    def normalise(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W) RGB from 0 to 255, as the network takes it and in its precision."""
        return ((pixels - self.mean) / self.std).to(self.network_dtype())

    def network_dtype(self) -> torch.dtype:
        return next(module for module in self.modules() if isinstance(module, nn.Conv2d)).weight.dtype

    def quantise(self, scales: Tensors) -> None:
        """Compute in 8 bits, with the scales that `training.quantising` chose."""
        quantise_layers(self.network, scales)

    def use_fp16(self) -> None:
        self.network.half()

    @property
    def is_quantised(self) -> bool:
        return any(isinstance(module, Quantised) for module in self.modules())

    def attend_in_fp16(self) -> None:
        for module in self.network.modules():
            module.attends_in_fp16 = True


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """Attention on (N, heads, L, D), in the plain form that runtimes fuse.

    The library's own forms export with a mask, or with a guard that turns NaN into zero.
    """
    if not (torch.compiler.is_exporting() or getattr(module, "shows_attention", True)):
        return F.scaled_dot_product_attention(query, key, value, scale=options["scaling"]).transpose(1, 2), None
    given, query = query.dtype, query * options["scaling"]
    if getattr(module, "attends_in_fp16", False):
        query, key, value = query.half(), key.half(), value.half()
    weights = (query @ key.transpose(2, 3)).softmax(3)
    return (weights @ value).transpose(1, 2).to(given), weights


class Transformer(Encoder):
    def __init__(self, folder: Path, depths: Collection[float], geometry: Geometry, attention: bool) -> None:
        from transformers import AttentionInterface, AutoModel

        AttentionInterface.register("ncedge", _attend)
        config = settings(folder)
        mean, std = (config.get(f"image_{key}", default) for key, default in _IMAGENET.items())
        super().__init__(depths, config["num_hidden_layers"], mean, std)
        self.network, report = AutoModel.from_pretrained(
            folder,
            num_hidden_layers=max(self.layers.values()),
            attn_implementation="ncedge",
            dtype=torch.float32,
            output_loading_info=True,
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler")):
            raise NcedgeError(f"{folder} lacks the weights {missing[0]}")
        # Every depth gets the final normalisation, once.
        self.norm, self.network.layernorm, self.network.pooler = self.network.layernorm, nn.Identity(), None
        self.tiling, self.attention = Tiling(geometry, config["patch_size"]), attention
        self.grids = dict.fromkeys(
            depths, (geometry.size[1] // self.tiling.patch, geometry.size[0] // self.tiling.patch)
        )
        self.widths = dict.fromkeys(depths, config["hidden_size"])
        self._bake_positions(*geometry.tile)
        for module in self.network.modules():
            module.shows_attention = attention

    def _bake_positions(self, width: int, height: int) -> None:
        """Interpolate the position embeddings now, so that the graph holds a constant."""
        embeddings = self.network.embeddings
        tokens = torch.zeros(1, 1 + math.prod(self.tiling.tile_grid), self.network.config.hidden_size)
        embeddings.register_buffer("baked", embeddings.interpolate_pos_encoding(tokens, height, width).detach())
        embeddings.interpolate_pos_encoding = lambda *_: embeddings.baked

    def use_fp16(self) -> None:
        """Products run in FP16. Normalisation and the residual stream stay in FP32."""
        for module in self.network.modules():
            if isinstance(module, (nn.Linear, nn.Conv2d)):
                module.half()
            elif isinstance(module, nn.LayerNorm):
                module.register_forward_hook(lambda _module, _input, output: output.half())

    def forward(self, pixels: Tensor) -> Features:
        options = {"interpolate_pos_encoding": True} if self.network.config.model_type == "vit" else {}
        tiles = self.tiling.cut(self.normalise(pixels))
        output = self.network(tiles, output_hidden_states=True, output_attentions=self.attention, **options)
        tokens = {depth: self.norm(output.hidden_states[n].float()) for depth, n in self.layers.items()}
        patches = math.prod(self.tiling.tile_grid)  # the class and register tokens come before them
        maps = {depth: self.tiling.stitch(rows[:, -patches:]) for depth, rows in tokens.items()}
        summary = tokens[max(tokens)][:, 0].unflatten(0, (-1, len(pixels))).mean(0)
        if not self.attention:
            return Features(maps, summary)
        from_class_token = output.attentions[-1][:, :, 0, -patches:].float().mean(1)
        return Features(maps, summary, self.tiling.stitch(from_class_token[..., None])[:, 0])


class Cnn(Encoder):
    """Its layers are the stages at strides 4, 8, 16 and 32. A convolution needs no tiles."""

    def __init__(self, folder: Path, depths: Collection[float], geometry: Geometry) -> None:
        import timm

        network = timm.create_model(f"local-dir:{folder}", pretrained=True)
        strides = [stage["reduction"] for stage in getattr(network, "feature_info", [])]
        if len(set(strides)) < 2 or not hasattr(network, "forward_intermediates"):
            raise NcedgeError(f"{folder}: of timm's models, only CNNs with stages are supported")
        stages = [index for index, stride in enumerate(strides) if stride >= 4]
        super().__init__(depths, len(stages), network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.network = network
        self.stages = {depth: stages[n - 1] for depth, n in self.layers.items()}
        self.widths = {depth: network.feature_info[stage]["num_chs"] for depth, stage in self.stages.items()}
        width, height = geometry.size
        self.grids = {
            depth: (math.ceil(height / strides[stage]), math.ceil(width / strides[stage]))
            for depth, stage in self.stages.items()
        }

    def forward(self, pixels: Tensor) -> Features:
        indices = sorted(set(self.stages.values()))
        outputs = self.network.forward_intermediates(
            self.normalise(pixels), indices=indices, stop_early=True, intermediates_only=True
        )
        maps = {depth: outputs[indices.index(stage)].float() for depth, stage in self.stages.items()}
        deepest = maps[max(maps)]
        # With no class token, a cell's share of the summary is the length of its feature.
        return Features(maps, deepest.mean((2, 3)), deepest.norm(dim=1), smooth=True)


class Pixels(Encoder):
    """No network: 3 × 3 patches of raw RGB, from the frame at a quarter of its size."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__([1.0], 1, **_IMAGENET)
        self.widths = {1.0: 3 * 9 + 1}
        self.grids = {1.0: (geometry.size[1] // _PIXEL_CELL - 2, geometry.size[0] // _PIXEL_CELL - 2)}

    def use_fp16(self) -> None:
        pass

    def forward(self, pixels: Tensor) -> Features:
        small, (rows, columns) = F.avg_pool2d((pixels - self.mean) / self.std, _PIXEL_CELL), self.grids[1.0]
        shifts = [small[:, :, y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
        # A constant channel, so that scaling to unit length keeps the brightness.
        patches = torch.cat([*shifts, torch.full_like(shifts[0][:, :1], 8)], dim=1)
        return Features({1.0: patches}, patches.mean((2, 3)))


def patch_size(folder: Path) -> int:
    """Input pixels per cell of an encoder's grid."""
    config = _checked_settings(folder)
    return _CNN_PATCH if "architecture" in config else int(config["patch_size"])


def load_encoder(folder: Path, depths: Collection[float], geometry: Geometry, attention: bool) -> Encoder:
    is_timm = "architecture" in _checked_settings(folder)
    try:
        encoder = Cnn(folder, depths, geometry) if is_timm else Transformer(folder, depths, geometry, attention)
    except NcedgeError:
        raise
    except Exception as error:
        raise NcedgeError(f"cannot load the encoder in {folder}: {describe(error)}") from None
    return encoder.eval().requires_grad_(False)


def _checked_settings(folder: Path) -> dict[str, Any]:
    try:
        config = settings(folder)
    except ValueError as error:
        raise NcedgeError(f"{folder} has a damaged configuration: {error}") from None
    if "architecture" not in config and config.get("model_type") not in _TRANSFORMERS:
        raise NcedgeError(
            f"an encoder must be a timm CNN or one of {', '.join(_TRANSFORMERS)}; "
            f"{folder} holds a {config.get('model_type')}"
        )
    return config
