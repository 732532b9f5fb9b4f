"""Colour. An encoder sorts the patches into materials, whatever their colour, and each material has its usual one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.formats.bundle import BranchInfo
from ncedge.locating.presence import learn_presence, part_mask
from ncedge.models.branch import Branch
from ncedge.models.coreset import greedy_coreset
from ncedge.models.encoders import Features, unit
from ncedge.models.tensors import Tensors, concatenate, pad_rows, take
from ncedge.settings.branches import ColourSettings

OFFSET = 6.0  # grey levels, added before a logarithm so that noise in the dark counts for little
_SHARPNESS = 20  # of the softmax over cosines
_PRIOR = 0.01  # of the frame; a material that covers less than this counts as having its usual colour
_LOOKS = 64  # good images whose colours are remembered, so that a rare colour passes too
_STEPS = 20  # of k-means
_NOISE = 0.04  # of a material's log colour, however steady the good images are
_SHADE = 0.1  # of a material's log brightness, since light is never even
_CLUTTER = 0.07  # of a log colour in the background, where things may lie
_CLIPPING = (200, 250)  # grey levels over which a colour stops following the light
_DARK = 25  # grey levels; a background below this says little about the light
_WITH_REFERENCE = 3  # times the light's usual change is allowed where the background shows it


class Colour(Branch):
    floor = 2.7  # standard deviations, most of which are the light's
    config: ColourSettings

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
        colours = self.colours(shares, embedding["cells"], state["usual"])
        raw, change = deviation(colours, state), colours - state["looks"][:, 0]
        # The map shows the materials that changed the most, with the background's change taken as the light's.
        light = (state["background"][..., None] * change).sum(1, keepdim=True)
        cells = (shares * (change - light).square().sum(2)[:, None]).sum(2).sqrt()
        cells = raw[:, None] * cells / (cells.amax(1, keepdim=True) + 1e-6)
        return {"raw": raw, "raw_map": cells.unflatten(1, self.grid)}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        store = store or self._materials(embedding)
        new = {"rows": self.evidence(store, embedding)["colours"], "serials": embedding["serial"]}
        merged = concatenate([{name: store[name] for name in new if name in store}, new])
        return store | take(merged, greedy_coreset(merged["rows"].flatten(1), _LOOKS))

    def _materials(self, embedding: Tensors) -> Tensors:
        """Clusters of a product's first patches, with their colours and their shares of the background."""
        patches, cells = embedding["patches"].float(), embedding["cells"]
        watched = patches[:, self.watched > 0].flatten(0, 1)
        materials = watched[torch.linspace(0, len(watched) - 1, self.config.materials).long()]
        for _ in range(_STEPS):
            nearest = F.one_hot((watched @ materials.T).argmax(1), len(materials)).float()
            materials = unit(nearest.T @ watched + 1e-3 * materials)
        shares = self.shares(patches, materials[None])
        area = shares.sum((0, 1)) + 1e-6
        frames = embedding["frame"].cpu().numpy()
        usual = torch.einsum("nlk,nlc->kc", shares, cells) / area[:, None]
        background = torch.zeros_like(area)
        if presence := learn_presence(frames):
            masks = torch.from_numpy(np.array([part_mask(frame, presence) for frame in frames])).to(area)
            beside = 1 - F.adaptive_avg_pool2d(masks, self.grid).flatten(1)
            outside = torch.einsum("nlk,nl->k", shares, beside) > area / 2
            alike = (usual.exp() - OFFSET - area.new_tensor(presence.background)).norm(dim=1) < presence.contrast
            background = area * (outside | alike) * ~(outside | alike).all()
        return {"materials": materials, "usual": usual, "background": background / background.sum().clamp(min=1e-6)}

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        shares = self.shares(embedding["patches"].float(), store["materials"][None])
        return {"colours": self.colours(shares, embedding["cells"], store["usual"][None])}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        """The good `looks`, of which the first is the mean, and the whitening of their variation and the light's."""
        mean = (colours := kept["colours"]).mean(0)
        centred, grey = (colours - mean).flatten(1), mean.exp() - OFFSET
        follows = grey / (grey + OFFSET)  # how far a log colour moves with the log of the light
        channels = (follows[None] * torch.eye(3, device=mean.device)[:, None]).flatten(1)
        clipped = ((grey - _CLIPPING[0]) / (_CLIPPING[1] - _CLIPPING[0])).clamp(0, 1).flatten()
        reference = (store["background"] @ grey).max()
        exposure = self.config.exposure * (_WITH_REFERENCE if _DARK < reference < _CLIPPING[0] else 1)
        light = torch.cat([exposure * channels.sum(0, keepdim=True), self.config.white_balance * channels])
        # What clips in one material clips in all that are as bright.
        light = torch.cat([light, self.config.exposure * clipped[None], _SHADE * torch.block_diag(*follows)])
        behind = (store["background"] > 0).repeat_interleave(3)
        noise = _NOISE**2 * (1 + clipped**2) + _CLUTTER**2 * behind
        covariance = centred.T @ centred / len(centred) + light.T @ light + torch.diag(noise)
        looks = pad_rows(torch.cat([mean[None], store.get("rows", colours[:0])]), 1 + _LOOKS)
        state = {name: store[name] for name in ("materials", "usual", "background")}
        return state | {"looks": looks, "whitening": _whitening_given(covariance, behind)}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        found = []
        for colours, own in zip(evidence["colours"], evidence["serial"], strict=True):
            others = store | ({"rows": store["rows"][store["serials"] != own]} if "rows" in store else {})
            found.append(deviation(colours[None], take(self.state(others, take(kept, kept["serial"] != own)), None)))
        return {"raw": torch.cat(found)}


def deviation(colours: Tensor, state: Tensors) -> Tensor:
    """(N,) Mahalanobis distances from (N, K, 3) colours to the nearest of the (N, M, K, 3) good looks."""
    return ((colours[:, None] - state["looks"]).flatten(2) @ state["whitening"]).square().sum(2).amin(1).sqrt()


def _whitening_given(covariance: Tensor, known: Tensor) -> Tensor:
    """(D, D): measures the other values against what the `known` (D,) ones predict, and those not at all."""
    order = (~known).int().argsort(stable=True)
    whitening = torch.linalg.inv(torch.linalg.cholesky(covariance[order][:, order])).T * ~known[order]
    return whitening[order.argsort()].contiguous()
