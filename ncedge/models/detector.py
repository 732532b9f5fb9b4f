"""The whole detector, from uint8 pixels to fused score. This module is what gets exported."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.formats.products import Geometry
from ncedge.fusion import calibrated, p_norm
from ncedge.models.branch import Branch, Placement
from ncedge.models.encoders import Encoder, Features, Pixels, load_encoder
from ncedge.models.quantised import Quantised
from ncedge.models.recognition import describe_frames, recognise
from ncedge.models.region_filter import filter_regions
from ncedge.models.sharpening import sharpen
from ncedge.models.tensors import Tensors, prefixed, scope
from ncedge.settings.branches import PIXELS, BranchSettings
from ncedge.settings.config import Config

_IGNORED_GREY = 114.0
_MOST_GAIN = 1.3  # in levelling the light; more would turn a dark frame's noise into texture


class Detector(nn.Module):
    """Holds only what is frozen. What is learned comes in as `state`, one entry per product."""

    ignored: Tensor | None

    def __init__(
        self,
        config: Config,
        geometry: Geometry,
        weights: Mapping[str, Path],
        ignored: np.ndarray | None,
        scales: Tensors,
        kinds: Mapping[str, type[Branch]],
    ) -> None:
        """`weights` has each encoder's folder; `ignored` is (H, W) bool at the input size.

        The encoders that have `scales` compute in INT8.
        """
        super().__init__()
        self.config, self.geometry = config, geometry
        self.register_buffer("ignored", None if ignored is None else torch.from_numpy(ignored))
        readers = config.readers.values()
        self._sizes = {branch.view: self._geometry(branch).size for branch in readers}
        self.encoders: dict[str, Encoder] = {  # by view
            view: self._encoder([branch for branch in readers if branch.view == view], weights, scales)
            for view in self._sizes
        }
        self.branches: dict[str, Branch] = {}
        for name, branch in config.branches.items():
            grid, width = geometry.grid, 0
            if name in config.readers:
                encoder = self.encoders[branch.view]
                grid, width = encoder.grids[branch.grid_depth], sum(encoder.widths[depth] for depth in branch.depths)
            placement = Placement(self._geometry(branch), self._watched(grid), width, weights, dict(self.branches))
            self.branches[name] = kinds[branch.kind](branch, placement)
        # Not ModuleDicts, which refuse names such as `type` or `train`.
        self._registered = nn.ModuleList([*self.encoders.values(), *self.branches.values()])
        self.eval()

    def _geometry(self, branch: BranchSettings) -> Geometry:
        if branch.zoomed:
            return self.geometry
        coarse = self.geometry.coarse
        size, tile = (
            [coarse.patch * math.ceil(branch.scale * side / coarse.patch) for side in sides]
            for sides in (coarse.size, coarse.tile)
        )
        return Geometry(size=size, tile=tile, patch=coarse.patch) if branch.scale < 1 else coarse

    def _encoder(self, readers: list[BranchSettings], weights: Mapping[str, Path], scales: Tensors) -> Encoder:
        """The encoder for some branches that have one view."""
        first, depths = readers[0], {depth for branch in readers for depth in branch.depths}
        if first.encoder == PIXELS:
            return Pixels(self._geometry(first))
        attention = any(branch.kind == "collapse" for branch in readers)
        encoder = load_encoder(weights[first.encoder], depths, self._geometry(first), attention)
        encoder.quantise(scope(scales, first.encoder))
        return encoder

    def _watched(self, grid: tuple[int, int]) -> Tensor:
        """(rows, columns) on the branch's grid: 0 where a cell is wholly ignored, and otherwise 1."""
        if self.ignored is None:
            return torch.ones(grid)
        return F.adaptive_max_pool2d((~self.ignored)[None].float(), grid)[0]

    def use_fp16(self) -> None:
        """Switch to mixed precision, for good. Distances, calibration and fusion stay in FP32."""
        parts: list[Encoder | Branch] = [*self.encoders.values(), *self.branches.values()]
        for part in parts:
            if isinstance(part, Encoder) and part.is_quantised:
                part.attend_in_fp16()
            else:
                part.use_fp16()

    def use_int8_operators(self) -> None:
        """Make the rounding explicit, for good. Afterwards the detector can only be traced."""
        for module in self.modules():
            if isinstance(module, Quantised):
                module.explicit = True

    def embed(self, image: Tensor, light: Tensor | float | None) -> Tensors:
        """Every branch's embedding and the product descriptor, of (N, H, W, 3) uint8 RGB."""
        return self.embed_views(self.views(image, light))

    def views(self, image: Tensor, light: Tensor | float | None) -> dict[str, Features]:
        """What each encoder makes of the frames, once they are brought towards the mean grey level `light`, if any."""
        pixels = image.float().permute(0, 3, 1, 2)
        if self.ignored is not None:
            pixels = pixels.masked_fill(self.ignored, _IGNORED_GREY)
        resized = {
            size: pixels if size == self.geometry.size else F.interpolate(pixels, size[::-1], mode="bilinear")
            for size in dict.fromkeys([self.geometry.coarse.size, *self._sizes.values()])
        }
        # One axis at a time, because runtimes that add millions of pixels in a row lose their precision.
        level = resized[self.geometry.coarse.size].mean(3).mean(2).mean(1).clamp(min=1)
        gain = None if light is None else (light / level[:, None, None, None]).clamp(1 / _MOST_GAIN, _MOST_GAIN)
        views = {}
        for view, encoder in self.encoders.items():
            seen = resized[self._sizes[view]]
            levelled = seen if gain is None or view.startswith(PIXELS) else seen * gain
            views[view] = replace(encoder(levelled), pixels=seen)
        return views

    def embed_views(self, views: Mapping[str, Features]) -> Tensors:
        described = (views[view].maps[depth] for view, depth in self.config.descriptor_depths.items())
        embeddings = {"descriptor": describe_frames(described)}
        for name, settings in self.config.readers.items():
            embeddings |= prefixed(self.branches[name].embed(views[settings.view]), name)
        return embeddings

    def judge(self, embeddings: Tensors, state: Tensors) -> Tensors:
        """The graph's outputs, which docs/formats.md lists."""
        known = scope(state, "product")
        product, novelty = recognise(embeddings["descriptor"], known["exemplars"], known["radius"])
        state = {name: tensor.index_select(0, product) for name, tensor in state.items()}
        found: list[Tensors] = []
        earlier: Tensors = {}
        for name, branch in self.branches.items():
            given = scope(embeddings, name) if name in self.config.readers else earlier
            found.append(branch(given, scope(state, name)))
            earlier = earlier | prefixed(found[-1], name)

        scale = scope(state, "calibration")
        raw = torch.stack([cue["raw"] for cue in found], dim=1)
        branches = calibrated(raw, scale["reference"], scale["exponent"])
        score = p_norm(branches * scale["weight"], self.config.fusion.p, torch) / scale["limit"]
        outputs = {
            "score": torch.maximum(score, novelty * (novelty > 1)),  # an unknown product never passes
            "branches": branches,
            "map": self._fuse_maps(found, scale) / scale["limit"][:, None, None],
            "product": product.int(),
            "novelty": novelty,
        }
        for (name, branch), cue in zip(self.branches.items(), found, strict=True):
            outputs |= {output: cue[output] for output in branch.info(name).outputs}
        if self.config.sharpen_map:
            # At the limit of training, so that a new limit only rescales the map, as it does the score.
            moved = (scale["limit"] / state["product.trained_limit"])[:, None, None]
            cells_per_patch = round(outputs["map"].shape[1] / self.geometry.grid[0])
            outputs["map"] = sharpen(outputs["map"] * moved, cells_per_patch) / moved
        if self.config.region_filter:
            filtered, settled = filter_regions(outputs["map"], self.config.region_filter)
            outputs |= {"filtered_map": filtered, "filter_settled": settled.int()}
        return outputs

    def _fuse_maps(self, found: list[Tensors], scale: Tensors) -> Tensor:
        """Calibrate and fuse each cell like the scores, on the finest of the branches' grids."""
        maps = []
        for index, cue in enumerate(found):
            reference, exponent, weight = (
                scale[name][:, index, None, None] for name in ("reference", "exponent", "weight")
            )
            if "raw_map" in cue:
                maps.append(weight * calibrated(cue["raw_map"], reference, exponent))
            elif "map" in cue:
                maps.append(weight * cue["map"])
        if not maps:
            return torch.zeros_like(scale["limit"])[:, None, None].expand(-1, *self.geometry.grid)
        grid = max(tuple(cells.shape[1:]) for cells in maps)
        layers = [cells[:, None] for cells in maps]
        layers = [m if m.shape[2:] == grid else F.interpolate(m, grid, mode="bilinear") for m in layers]
        return p_norm(torch.cat(layers, dim=1), self.config.fusion.p, torch)

    def forward(self, image: Tensor, state: Tensors) -> Tensors:
        return self.judge(self.embed(image, state["product.light"].amax(0) if self.geometry.light else None), state)
