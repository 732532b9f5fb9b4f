"""The whole detector, from uint8 pixels to fused score. This module is what gets exported."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.formats.products import Geometry
from ncedge.models.branch import Branch, Placement
from ncedge.models.encoders import Encoder, Pixels, load_encoder
from ncedge.models.fusion import calibrated, p_norm
from ncedge.models.recognition import describe_frames, recognise
from ncedge.models.region_filter import filter_regions
from ncedge.models.settings import PIXELS, DetectorSettings, ModuleSettings
from ncedge.models.tensors import Tensors, prefixed, scope

_IGNORED_GREY = 114.0


def _descriptor_depths(config: DetectorSettings) -> dict[str, float]:
    """Where each encoder describes a frame's product: at the deepest depth that a branch reads."""
    depths: dict[str, float] = {}
    for branch in sorted(config.branches.values(), key=lambda b: (b.describes_products, max(b.depths))):
        depths[branch.encoder] = max(branch.depths)
    return {name: depths[name] for name in config.used_encoders}


class Detector(nn.Module):
    """Holds only what is frozen. What is learned comes in as `state`, one entry per product."""

    ignored: Tensor | None

    def __init__(
        self,
        config: DetectorSettings,
        geometry: Geometry,
        weights: Mapping[str, Path],
        ignored: np.ndarray | None,
        descriptor_depths: Mapping[str, float] | None = None,
    ) -> None:
        """`weights` has each encoder's folder; `ignored` is (H, W) bool at the input size.

        `descriptor_depths` are those of the detector that was trained, if this one has fewer branches.
        """
        super().__init__()
        self.config, self.geometry = config, geometry
        self.register_buffer("ignored", None if ignored is None else torch.from_numpy(ignored))
        wanted = descriptor_depths or _descriptor_depths(config)
        self.descriptor_depths = {name: wanted[name] for name in config.used_encoders}
        self.encoders: dict[str, Encoder] = {}
        for name in config.used_encoders:
            readers = [branch for branch in config.branches.values() if branch.encoder == name]
            depths = {depth for branch in readers for depth in branch.depths}
            depths.add(self.descriptor_depths[name])
            attention = any(branch.reads_attention for branch in readers)
            self.encoders[name] = load_encoder(weights[name], depths, geometry, attention)
        if any(branch.encoder == PIXELS for branch in config.branches.values()):
            self.encoders[PIXELS] = Pixels(geometry)
        self.branches: dict[str, Branch] = {
            name: branch.module(Placement(geometry, self._watched(branch), weights))
            for name, branch in config.branches.items()
        }
        # Not ModuleDicts, which refuse names such as `type` or `train`.
        self._registered = nn.ModuleList([*self.encoders.values(), *self.branches.values()])
        self.eval()

    def _watched(self, branch: ModuleSettings) -> Tensor:
        """(rows, columns) on the branch's grid: 0 where a cell is wholly ignored, and otherwise 1."""
        grid = self.encoders[branch.encoder].grids[max(branch.depths)]
        if self.ignored is None:
            return torch.ones(grid)
        return F.adaptive_max_pool2d((~self.ignored)[None].float(), grid)[0]

    def use_fp16(self) -> None:
        """Switch to mixed precision, for good. Distances, calibration and fusion stay in FP32."""
        parts: list[Encoder | Branch] = [*self.encoders.values(), *self.branches.values()]
        for part in parts:
            part.use_fp16()

    def embed(self, image: Tensor) -> Tensors:
        """Every branch's embedding and the product descriptor, of (N, H, W, 3) uint8 RGB."""
        pixels = image.float().permute(0, 3, 1, 2)
        if self.ignored is not None:
            pixels = pixels.masked_fill(self.ignored, _IGNORED_GREY)
        views = {name: replace(encoder(pixels), pixels=pixels) for name, encoder in self.encoders.items()}
        embeddings = {
            "descriptor": describe_frames(views[name].maps[depth] for name, depth in self.descriptor_depths.items())
        }
        for name, branch in self.branches.items():
            embeddings |= prefixed(branch.embed(views[self.config.branches[name].encoder]), name)
        return embeddings

    def judge(self, embeddings: Tensors, state: Tensors) -> Tensors:
        """The graph's outputs, which docs/formats.md lists."""
        known = scope(state, "product")
        product, novelty = recognise(embeddings["descriptor"], known["exemplars"], known["radius"])
        state = {name: tensor.index_select(0, product) for name, tensor in state.items()}
        found = [branch(scope(embeddings, name), scope(state, name)) for name, branch in self.branches.items()]

        scale = scope(state, "calibration")
        raw = torch.stack([cue["raw"] for cue in found], dim=1)
        branches = calibrated(raw, scale["reference"], scale["exponent"])
        score = p_norm(branches * scale["weight"], self.config.fusion.p) / scale["limit"]
        outputs = {
            "score": torch.maximum(score, novelty * (novelty > 1)),  # an unknown product never passes
            "branches": branches,
            "map": self._fuse_maps(found, scale) / scale["limit"][:, None, None],
            "product": product.int(),
            "novelty": novelty,
        }
        outputs |= {
            name: value for cue in found for name, value in cue.items() if name not in ("raw", "raw_map", "map")
        }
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
        return p_norm(torch.cat(layers, dim=1), self.config.fusion.p)

    def forward(self, image: Tensor, state: Tensors) -> Tensors:
        return self.judge(self.embed(image), state)
