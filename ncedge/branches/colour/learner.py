"""Learning a product's materials, and how their colours vary between good parts and with the light."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.colour.module import OFFSET, Colour, deviation
from ncedge.branches.learner import Learner
from ncedge.branches.origins import LeaveOut
from ncedge.imaging.presence import learn_presence, part_mask
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors

_STEPS = 20  # of k-means
_NOISE = 0.04  # of a material's log colour, however steady the good images are
_SHADE = 0.1  # of a material's log brightness, since light is never even
_CLUTTER = 0.07  # of a log colour in the background, where things may lie
_CLIPPING = (200, 250)  # grey levels over which a colour stops following the light
_DARK = 25  # grey levels; a background below this says little about the light
_WITH_REFERENCE = 3  # times the light's usual change is allowed where the background shows it


class ColourLearner(Learner):
    def __init__(self, branch: Colour) -> None:
        super().__init__()
        self.branch, self.config = branch, branch.config

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        if "materials" not in store:
            store |= self._materials(embedding)
        return {"colours": self._colours(store, embedding)}

    def _materials(self, embedding: Tensors) -> Tensors:
        """Clusters of a product's first patches, with their colours and their shares of the background."""
        patches, cells = embedding["patches"], embedding["cells"]
        watched = patches[:, self.branch.watched > 0].flatten(0, 1)
        materials = watched[torch.linspace(0, len(watched) - 1, self.config.materials).long()]
        for _ in range(_STEPS):
            nearest = F.one_hot((watched @ materials.T).argmax(1), len(materials)).float()
            materials = unit(nearest.T @ watched + 1e-3 * materials)
        shares = self.branch.shares(patches, materials[None])
        area = shares.sum((0, 1)) + 1e-6
        frames = embedding["frame"].cpu().numpy()
        usual = torch.einsum("nlk,nlc->kc", shares, cells) / area[:, None]
        background = torch.zeros_like(area)
        if presence := learn_presence(frames):
            masks = torch.from_numpy(np.array([part_mask(frame, presence) for frame in frames])).to(area)
            beside = 1 - F.adaptive_avg_pool2d(masks, self.branch.grid).flatten(1)
            outside = torch.einsum("nlk,nl->k", shares, beside) > area / 2
            alike = (usual.exp() - OFFSET - area.new_tensor(presence.background)).norm(dim=1) < presence.contrast
            background = area * (outside | alike) * ~(outside | alike).all()
        return {"materials": materials, "usual": usual, "background": background / background.sum().clamp(min=1e-6)}

    def _colours(self, store: Tensors, embedding: Tensors) -> Tensor:
        if "colours" in embedding:
            return embedding["colours"]
        shares = self.branch.shares(embedding["patches"], store["materials"][None])
        return self.branch.colours(shares, embedding["cells"], store["usual"][None])

    def _fit(self, store: Tensors, colours: Tensor) -> Tensors:
        """The mean of (N, K, 3) good colours, and the whitening of their variation together with the light's."""
        mean = colours.mean(0)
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
        return {"mean": mean, "whitening": _whitening_given(covariance, behind)}

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        related, scores = leave_out.related(evidence["origin"], calibration_set["origin"]), []
        for colours, excluded in zip(self._colours(store, evidence), related, strict=True):
            fitted = self._fit(store, calibration_set["colours"][~excluded])
            scores.append(deviation((colours - fitted["mean"])[None], fitted["whitening"][None]))
        return torch.cat(scores)

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        return store | self._fit(store, calibration_set["colours"])


def _whitening_given(covariance: Tensor, known: Tensor) -> Tensor:
    """(D, D): measures the other values against what the `known` (D,) ones predict, and those not at all."""
    order = (~known).int().argsort(stable=True)
    whitening = torch.linalg.inv(torch.linalg.cholesky(covariance[order][:, order])).T * ~known[order]
    return whitening[order.argsort()].contiguous()
