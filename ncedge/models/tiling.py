"""Overlapping tiles, so that a transformer's cost grows with the frame's area and no faster."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from ncedge.formats.products import Geometry

_OVERLAP = 4  # patches, at least; every cell has half of that as context on each side


def _spans(length: int, tile: int) -> list[tuple[int, int, int]]:
    """Along one side, in patches: each tile's start, and the range within it that it answers for."""
    count = 1 if length <= tile else 1 + math.ceil((length - tile) / max(1, tile - _OVERLAP))
    starts = [round(index * (length - tile) / max(1, count - 1)) for index in range(count)]
    seams = [0, *((left + tile + right) // 2 for left, right in pairwise(starts)), length]
    return [(start, low - start, high - start) for start, (low, high) in zip(starts, pairwise(seams), strict=True)]


class Tiling:
    def __init__(self, geometry: Geometry, patch: int) -> None:
        self.patch = patch
        self.tile_grid = (geometry.tile[1] // patch, geometry.tile[0] // patch)
        self.rows = _spans(geometry.size[1] // patch, self.tile_grid[0])
        self.columns = _spans(geometry.size[0] // patch, self.tile_grid[1])

    def cut(self, pixels: Tensor) -> Tensor:
        """(N, 3, H, W) to (tiles × N, 3, tile height, tile width)."""
        height, width = (self.patch * cells for cells in self.tile_grid)
        corners = [(self.patch * row[0], self.patch * column[0]) for row in self.rows for column in self.columns]
        return torch.cat([pixels[:, :, y : y + height, x : x + width] for y, x in corners])

    def stitch(self, tokens: Tensor) -> Tensor:
        """(tiles × N, patches, C) to (N, C, rows, columns), each cell from the tile it is deepest in."""
        tiles = iter(tokens.unflatten(1, self.tile_grid).chunk(len(self.rows) * len(self.columns)))
        strips = [
            torch.cat([next(tiles)[:, top:bottom, left:right] for _, left, right in self.columns], dim=2)
            for _, top, bottom in self.rows
        ]
        return torch.cat(strips, dim=1).permute(0, 3, 1, 2)
