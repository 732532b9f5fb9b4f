"""Patch memory (calibrated fusion, Eq. 2): how far the oddest patches are from any good one."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.models.branch import Branch, Placement, oddest
from ncedge.models.coreset import greedy_coreset
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, concatenate, dots, pad_rows, take
from ncedge.settings.branches import MemorySettings

_HARDEST = 6  # times the patches in a score are an image's evidence; as the memory grows, its score stays among them
_ODDEST = 24  # patches that later branches may read
_CANDIDATES = 1500  # for the memory, of a zoomed image's patches; neighbours overlap, so little is lost
_BIAS_COLUMNS = 8  # two are used; tensor cores want a multiple of eight
_CORESET_DIMENSIONS = 128  # wider rows are chosen by a random projection, as in PatchCore
_CHUNK = 256  # patches that training searches at once, so that their distances stay in the processor's cache
_MAX_TOP_K = 3840  # TensorRT's limit
_RESOLUTION = 0.01  # below this, a distance is rounding error, which the root would magnify
_REMAINDER = 2.0  # makes up for the direction that a remainder loses
_OUT_OF_REACH = 8.0  # off a row's bias; no patch is that far from a row


class PatchMemory(Branch):
    """Its store holds `rows` (R, D), and the `serials` (R,) of the images that they came from.

    The rows are a coreset, and half as many again at random. One row of a coreset may stand for a patch that every
    image has. Without the others, leaving out its image would make that patch look like a defect.
    """

    floor = 0.1
    search_dtype = torch.float32
    config: MemorySettings

    def __init__(self, config: MemorySettings, placement: Placement) -> None:
        super().__init__(config, placement)
        watched = int(self.watched.sum())
        # A share of one tile, so that a small defect is not averaged away in a large frame.
        cells = min(watched, len(self.watched) * math.prod(self.geometry.tile) // math.prod(self.geometry.size))
        self.window = min(config.window, *self.grid)
        windows = math.prod(side - self.window + 1 for side in self.grid)
        self.top = min(_MAX_TOP_K, windows, max(1, round(config.top * cells)))
        self.oddest_width = placement.width
        self.oddest_count = min(_ODDEST, _HARDEST * self.top * self.window**2, watched)

    def use_fp16(self) -> None:
        self.search_dtype = torch.float16

    def embed(self, features: Features) -> Tensors:
        return {"patches": features.patches(self.config.depths, self.grid)}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        """The state holds what `coordinates` takes, `rows` (N, R, d) in those, and each row's `bias` of −|row|²/2."""
        points = coordinates(embedding["patches"], state)
        distances = self._distances(points, state) * self.watched
        cells = torch.minimum(distances, self._best_windows(distances)) if self.window > 1 else distances
        found = {"raw": self._pool(distances), "raw_map": cells.unflatten(1, self.grid)}
        return found | {"patches": embedding["patches"], "distances": distances}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        """Of a single image, it may be asked to learn `only` some cells, (1, L) bool."""
        cells = (self.watched > 0) & embedding["only"][0] if "only" in embedding else self.watched > 0
        offered = embedding["patches"][:, cells].half()
        if self.config.zoomed:
            offered = torch.stack([image[torch.randperm(len(image))[:_CANDIDATES]] for image in offered])
        new = {"rows": offered.flatten(0, 1), "serials": embedding["serial"].repeat_interleave(offered.shape[1])}
        merged = concatenate([store, new])
        store = take(merged, torch.randperm(len(merged["rows"])))
        spare = torch.ones_like(store["serials"], dtype=torch.bool).index_fill(
            0, core := self._coreset(store["rows"]), 0
        )
        return take(store, torch.cat([core, spare.nonzero()[: self.config.rows // 2, 0]]))

    def _coreset(self, rows: Tensor) -> Tensor:
        basis = take(self._searchable(rows[:: max(1, len(rows) // self.config.rows)]), None)
        points = torch.cat([coordinates(chunk[None].float(), basis)[0] for chunk in rows.split(16 * _CHUNK)])
        if (width := points.shape[1]) > _CORESET_DIMENSIONS:
            directions = torch.randn(_CORESET_DIMENSIONS, width, generator=torch.Generator().manual_seed(0))
            points = dots(points, directions.to(points.device))
        return greedy_coreset(points, self.config.rows)

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        """An image's `hardest` patches and their `cells`: the oddest, and those of the highest windows."""
        states = self._unseen(store, embedding["serial"])
        points = (coordinates(image[None].float(), states[0]) for image in embedding["patches"])
        priority = distances = torch.cat([*map(self._distances, points, states)]) * self.watched
        count, most = _HARDEST * self.top, int(self.watched.sum())
        if self.window > 1:
            priority = self._best_windows(distances) * self.watched
            priority.scatter_(1, distances.topk(min(most, count)).indices, torch.inf)
        cells = priority.topk(min(most, count * self.window**2)).indices
        return {"hardest": embedding["patches"].take_along_dim(cells[..., None], dim=1).half(), "cells": cells}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        memory = self._searchable(store["rows"][self._coreset(store["rows"])])
        return memory | {name: pad_rows(memory[name], self.config.rows) for name in ("rows", "bias")}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        found, states = [], self._unseen(store, evidence["serial"])
        for patches, cells, state in zip(evidence["hardest"], evidence["cells"], states, strict=True):
            distances = self._distances(coordinates(patches[None].float(), state), state)
            on_grid = torch.zeros_like(self.watched).scatter(0, cells, distances[0])
            found.append({"raw": self._pool(on_grid[None])} | oddest(patches[None], distances, self.oddest_count))
        return concatenate(found)

    def _searchable(self, rows: Tensor) -> Tensors:
        """(R, D) rows as a state, less its padding. The basis is their principal components."""
        rows, dimensions = rows.float(), self.config.dimensions
        memory = {"centre": rows.mean(0)}
        if dimensions and dimensions < rows.shape[1]:
            centred = (rows - memory["centre"]).T.contiguous()
            memory["basis"] = torch.linalg.eigh(dots(centred, centred)).eigenvectors[:, 1 - dimensions :].contiguous()
        rows = coordinates(rows[None], take(memory, None))[0].half()
        return memory | {"rows": rows, "bias": -rows.float().square().sum(1) / 2}

    def _unseen(self, store: Tensors, serials: Tensor) -> list[Tensors]:
        """For each image, the state of one frame in which its own rows are out of reach."""
        if (serials < 0).all():  # they were never learned
            return [take(self.state(store, {}), None)] * len(serials)
        memory = take(self._searchable(store["rows"]), None)
        return [memory | {"bias": memory["bias"] - _OUT_OF_REACH * (store["serials"] == own)} for own in serials]

    def _distances(self, points: Tensor, state: Tensors) -> Tensor:
        """(N, L) distances from (N, L, d) points to their nearest row."""
        rows, chunks = self._with_bias(state), [points] if torch.compiler.is_exporting() else points.split(_CHUNK, 1)
        closest = torch.cat([self._closeness(chunk, rows).amax(2) for chunk in chunks], dim=1)
        return _root(points.square().sum(2) - 2 * closest.float())

    def _closeness(self, points: Tensor, rows: Tensor) -> Tensor:
        """(N, L, R), from rows with their bias."""
        return dots(F.pad(points, (0, _BIAS_COLUMNS), value=1).to(self.search_dtype), rows)

    def _with_bias(self, state: Tensors) -> Tensor:
        """(N, R, d + 8) rows. The bias rides in the product, because adding it afterwards can take longer."""
        bias = state["bias"][..., None].float()
        coarse = (16 * bias).round() / 16  # exact in any precision, and the rest is small
        rows = F.pad(torch.cat([state["rows"].float(), coarse, bias - coarse], dim=2), (0, _BIAS_COLUMNS - 2))
        return rows.to(self.search_dtype)

    def _pool(self, distances: Tensor) -> Tensor:
        """(N,) scores from (N, L) distances: the mean of the highest windows."""
        means = self._window_means(distances).flatten(1) if self.window > 1 else distances
        return means.topk(self.top, dim=1).values.mean(1)

    def _best_windows(self, distances: Tensor) -> Tensor:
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
