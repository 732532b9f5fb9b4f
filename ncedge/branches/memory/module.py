"""Patch memory (calibrated fusion, Eq. 2): how far the oddest patches are from any good one."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.memory.settings import MemorySettings
from ncedge.formats.products import Geometry
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, dots

HARDEST = 6  # times the patches in a score are kept of an image, to score it again later
_ODDEST = 12  # patches that are shown to later branches
_BIAS_COLUMNS = 8  # two are used; tensor cores want a multiple of eight
_CHUNK = 256  # patches that training searches at once, so that their distances stay in the processor's cache
_MAX_TOP_K = 3840  # TensorRT's limit
_RESOLUTION = 0.01  # below this, a distance is rounding error, which the root would magnify
_SHARPNESS = 1e5  # makes a softmax pick the nearest row, in a tenth of the time of OpenVINO's argmax
_REMAINDER = 2.0  # makes up for the direction that a remainder loses


class PatchMemory(Branch):
    axis = "structural"
    floor = 0.1

    def __init__(self, config: MemorySettings, geometry: Geometry, watched: Tensor, width: int = 0) -> None:
        """`width` is that of the patches."""
        super().__init__(watched)
        self.config, self.search_dtype = config, torch.float32
        # A share of one tile, so that a small defect is not averaged away in a large frame.
        cells = min(int(watched.sum()), watched.numel() * math.prod(geometry.tile) // math.prod(geometry.size))
        self.window = min(config.window, *self.grid)
        windows = math.prod(side - self.window + 1 for side in self.grid)
        self.top = min(_MAX_TOP_K, windows, max(1, round(config.top * cells)))
        self.oddest_width = 2 * min(width, config.dimensions or width) - 1
        self.kept = min(_ODDEST, HARDEST * self.top, int(watched.sum()))

    def use_fp16(self) -> None:
        self.search_dtype = torch.float16

    def embed(self, features: Features) -> Tensors:
        return {"patches": features.patches(self.config.depths, self.grid)}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        points = coordinates(embedding["patches"], state)
        distances = self._distances(points, self._with_bias(state)) * self.watched
        cells = torch.minimum(distances, self.best_windows(distances)) if self.window > 1 else distances
        found = {"raw": self.pool(distances), "raw_map": cells.unflatten(1, self.grid)}
        return found | self.oddest(points, distances, state)

    def distances(self, patches: Tensor, state: Tensors) -> Tensor:
        """(N, L) distances from (N, L, D) patches to their nearest row, through one matrix product.

        The state holds what `coordinates` takes, `rows` (N, R, d) in those coordinates, and each
        row's `bias` (N, R) of −|row|²/2.
        """
        rows, points = self._with_bias(state), coordinates(patches, state)
        return torch.cat([self._distances(chunk, rows) for chunk in points.split(_CHUNK, dim=1)], dim=1)

    def oddest(self, points: Tensor, distances: Tensor, state: Tensors) -> Tensors:
        """The `cells` (N, k) of the farthest (N, L, d) points, and what they are like: `oddest` (N, k, 2d − 1).

        That is their offset from their nearest row, their place, and their distance.
        """
        farthest, cells = distances.topk(self.kept, dim=1)
        points = points.gather(1, cells[..., None].expand(-1, -1, points.shape[2]))
        nearest = (_SHARPNESS * self._closeness(points, self._with_bias(state)).float()).softmax(2)
        rows = nearest @ state["rows"].float()
        return {
            "cells": cells,
            "oddest": torch.cat([(points - rows)[..., :-1], points[..., :-1], farthest[..., None]], dim=2),
        }

    def _distances(self, points: Tensor, rows: Tensor) -> Tensor:
        return _root(points.square().sum(2) - 2 * self._closeness(points, rows).amax(2).float())

    def _closeness(self, points: Tensor, rows: Tensor) -> Tensor:
        """(N, L, R), from rows with their bias."""
        return dots(F.pad(points, (0, _BIAS_COLUMNS), value=1).to(self.search_dtype), rows)

    def _with_bias(self, state: Tensors) -> Tensor:
        """(N, R, d + 8) rows. The bias rides in the product, because adding it afterwards can take longer."""
        bias = state["bias"][..., None].float()
        coarse = (16 * bias).round() / 16  # exact in any precision, and the rest is small
        rows = F.pad(torch.cat([state["rows"].float(), coarse, bias - coarse], dim=2), (0, _BIAS_COLUMNS - 2))
        return rows.to(self.search_dtype)

    def pool(self, distances: Tensor) -> Tensor:
        """(N,) scores from (N, L) distances: the mean of the highest windows."""
        means = self._window_means(distances).flatten(1) if self.window > 1 else distances
        return means.topk(self.top, dim=1).values.mean(1)

    def best_windows(self, distances: Tensor) -> Tensor:
        """(N, L): for each cell, the highest mean distance of a window that covers it."""
        return F.max_pool2d(F.pad(self._window_means(distances), [self.window - 1] * 4), self.window, 1).flatten(1)

    def _window_means(self, distances: Tensor) -> Tensor:
        """A defect lifts several neighbouring cells of a fine grid, while a glint or a grain lifts one."""
        return F.avg_pool2d(distances.unflatten(1, (1, *self.grid)), self.window, 1)


def coordinates(patches: Tensor, state: Tensors) -> Tensor:
    """(N, L, D) patches less a `centre` (N, D). Short vectors lose little in a low-precision product.

    With an orthonormal `basis` (N, D, d − 1), a patch becomes its place along the basis and the length
    of its remainder. So damage that lies outside the basis still shows, and a learned patch meets its row.
    """
    patches = patches - state["centre"][:, None]
    if "basis" not in state:
        return patches
    along = patches @ state["basis"]
    remainder = _root(patches.square().sum(2) - along.square().sum(2))
    return torch.cat([along, _REMAINDER * remainder[..., None]], dim=2)


def _root(squared: Tensor) -> Tensor:
    return (squared.abs() + _RESOLUTION**2).sqrt()  # abs, unlike a clamp, keeps a NaN
