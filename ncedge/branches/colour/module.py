"""Colour. An encoder sorts the patches into materials, whatever their colour, and each material has its usual one."""

from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.colour.settings import ColourSettings
from ncedge.formats.bundle import BranchInfo
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors

OFFSET = 6.0  # grey levels, added before a logarithm so that noise in the dark counts for little
_SHARPNESS = 20  # of the softmax over cosines
_PRIOR = 0.01  # of the frame; a material that covers less than this counts as having its usual colour


class Colour(Branch):
    axis = "structural"
    floor = 2.7  # standard deviations, most of which are the light's

    def __init__(self, config: ColourSettings, watched: Tensor) -> None:
        super().__init__(watched)
        self.config = config

    def info(self, name: str) -> BranchInfo:
        return BranchInfo(name=name, axis=self.axis, finds="unusual colour")

    def embed(self, features: Features) -> Tensors:
        assert features.pixels is not None
        cell = features.pixels.shape[2] // self.grid[0]
        colours = F.avg_pool2d(features.pixels, cell)
        if colours.shape[2:] != self.grid:
            colours = F.interpolate(colours, self.grid, mode="bilinear")
        return {
            "patches": features.patches(self.config.depths, self.grid),
            "cells": (colours + OFFSET).log().flatten(2).transpose(1, 2),
        }

    def shares(self, patches: Tensor, materials: Tensor) -> Tensor:
        """(N, L, K): how much each of (N, L, D) patches belongs to each of (N, K, D) materials."""
        return (_SHARPNESS * patches @ materials.transpose(1, 2)).softmax(2) * self.watched[:, None]

    def colours(self, shares: Tensor, cells: Tensor, usual: Tensor) -> Tensor:
        """(N, K, 3) mean log RGB of each material, from (N, L, 3) cells."""
        prior = _PRIOR * shares.shape[1]
        return (shares.transpose(1, 2) @ cells + prior * usual) / (shares.sum(1)[..., None] + prior)

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        shares = self.shares(embedding["patches"], state["materials"])
        change = self.colours(shares, embedding["cells"], state["usual"]) - state["mean"]
        raw = deviation(change, state["whitening"])
        # The map shows the materials that changed the most, with the background's change taken as the light's.
        light = (state["background"][..., None] * change).sum(1, keepdim=True)
        cells = (shares * (change - light).square().sum(2)[:, None]).sum(2).sqrt()
        cells = raw[:, None] * cells / (cells.amax(1, keepdim=True) + 1e-6)
        return {"raw": raw, "raw_map": cells.unflatten(1, self.grid)}


def deviation(change: Tensor, whitening: Tensor) -> Tensor:
    """(N,) Mahalanobis lengths of (N, K, 3) changes of colour."""
    return (change.flatten(1)[..., None] * whitening).sum(1).square().sum(1).sqrt()
