"""Layout: whether each neighbourhood of a frame is arranged as some good image has it in that place."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.formats.bundle import BranchInfo
from ncedge.models.branch import Branch, Placement
from ncedge.models.coreset import greedy_coreset
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors, concatenate, pad_rows, take
from ncedge.settings.branches import LayoutSettings

_WINDOW = 3  # cells a side, which must match one image together
_RESOLUTION = 0.12  # below this, a distance is rounding error, which moves all cells of a flat area alike


class Layout(Branch):
    """Its store holds a `basis` (D, d), and the `rows` (R, L, d) and `serials` (R,) of some good images.

    A memory knows a patch wherever it lies, so it passes a label that is upside down or a part that is mirrored.
    """

    axis = "logical"
    floor = 1.0  # times the usual distance
    config: LayoutSettings

    def __init__(self, config: LayoutSettings, placement: Placement) -> None:
        super().__init__(config, placement)
        self.pool = max(1, min(round(math.sqrt(math.prod(self.grid) / config.cells)), min(self.grid) // _WINDOW))
        self.cells = (self.grid[0] // self.pool, self.grid[1] // self.pool)

    def info(self, name: str) -> BranchInfo:
        return BranchInfo(name=name, axis=self.axis, echoes=True)

    def embed(self, features: Features) -> Tensors:
        patches = features.patches(self.config.depths, self.grid).transpose(1, 2).unflatten(2, self.grid)
        return {"cells": F.avg_pool2d(patches, self.pool).flatten(2).transpose(1, 2)}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        """The state holds the `basis`, the `references` (N, L, d, R) and each window's `usual` distance."""
        distances = self._distances(embedding["cells"].float() @ state["basis"], state["references"].float())
        return {"raw": (distances.amin(1) / state["usual"]).amax(1).clamp(min=self.floor)}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        if "basis" not in store:  # the principal components of a product's first images; they never change
            directions = torch.linalg.eigh(torch.cov(embedding["cells"].float().flatten(0, 1).T)).eigenvectors
            store = {"basis": directions[:, -self.config.dimensions :].contiguous()}
        new = {"rows": self.evidence(store, embedding)["points"], "serials": embedding["serial"]}
        merged = concatenate([{name: store[name] for name in new if name in store}, new])
        return store | take(merged, greedy_coreset(merged["rows"].flatten(1).float(), self.config.rows))

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        return {"points": (embedding["cells"].float() @ store["basis"]).half()}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        references = pad_rows(store["rows"], self.config.rows).permute(1, 2, 0).contiguous()
        usual = _usual(self._to_rows(store["rows"], store))
        return {"basis": store["basis"], "references": references, "usual": usual}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        between, raw = self._to_rows(store["rows"], store), []
        for points, serial in zip(evidence["points"], evidence["serial"], strict=True):
            others = store["serials"] != serial
            nearest = self._to_rows(points[None], store)[0, others].amin(0)
            raw.append((nearest / _usual(between[others][:, others])).max())
        return {"raw": torch.stack(raw).clamp(min=self.floor)}

    def _to_rows(self, points: Tensor, store: Tensors) -> Tensor:
        references = store["rows"].permute(1, 2, 0).float().contiguous()[None]
        return torch.cat([self._distances(image[None].float(), references) for image in points])

    def _distances(self, points: Tensor, references: Tensor) -> Tensor:
        """(N, R, windows) from (N, L, d) points to each reference, at the best of the shifts by up to one cell."""
        rows, columns = self.cells
        padded = F.pad(points.transpose(1, 2).unflatten(2, self.cells), (1, 1, 1, 1), mode="replicate")
        shifts = [padded[..., y : y + rows, x : x + columns].flatten(2) for y in range(3) for x in range(3)]
        shifted = torch.stack(shifts, dim=1).permute(0, 3, 1, 2)  # (N, L, 9, d)
        squares = shifted.square().sum(3, keepdim=True) + references.square().sum(2, keepdim=True)
        distances = ((squares - 2 * shifted @ references).abs() + _RESOLUTION**2).sqrt()
        windows = F.avg_pool2d(distances.flatten(2).transpose(1, 2).unflatten(2, self.cells), _WINDOW, 1)
        return windows.flatten(2).unflatten(1, (len(shifts), -1)).amin(1)


def _usual(between: Tensor) -> Tensor:
    """(windows,): the mean distance from a good image to its nearest, out of (R, R, windows) between all."""
    itself = torch.eye(len(between), dtype=torch.bool, device=between.device)[..., None]
    usual = between.masked_fill(itself, torch.inf).amin(1).nan_to_num(posinf=_RESOLUTION).mean(0)
    return usual.clamp(min=usual.mean())  # a blank margin must not be stricter than the rest
