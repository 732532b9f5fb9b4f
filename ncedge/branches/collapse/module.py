"""NC-TFAD at inference: a class token against two fixed prototypes, and the localisation map."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.collapse.settings import CollapseSettings
from ncedge.formats.products import Geometry
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features, unit
from ncedge.models.tensors import Tensors

_MAP_CELL = 4  # input pixels; the map is smooth at this scale, and the region filter stays cheap
_MAP_LIMIT = 0.5  # the value at q95 under full attention, which becomes 1


def simplex_etf(dimensions: int, classes: int = 2) -> Tensor:
    """(classes, dimensions) unit prototypes as far apart as they can be (Eq. 1)."""
    orthonormal = torch.linalg.qr(torch.randn(dimensions, classes)).Q
    return (math.sqrt(classes / (classes - 1)) * orthonormal @ (torch.eye(classes) - 1 / classes)).T


class Collapse(Branch):
    axis = "structural"
    floor = 0.01

    def __init__(self, config: CollapseSettings, geometry: Geometry, watched: Tensor) -> None:
        super().__init__(watched)
        self.config, self.size = config, geometry.size[::-1]

    def embed(self, features: Features) -> Tensors:
        assert features.attention is not None
        patches = features.patches(self.config.depths, self.grid)
        return {"summary": features.summary, "patches": patches, "attention": features.attention}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        return {
            "raw": self.confidence(embedding["summary"], state),
            "map": self.localise(embedding, state) / _MAP_LIMIT,
        }

    @staticmethod
    def confidence(summary: Tensor, state: Tensors) -> Tensor:
        """(N,) softmax share of the anomalous prototype (Eq. 3 and 4)."""
        embedded = unit(summary[:, None] @ state["projection"])
        return (embedded * state["etf"]).sum(2).softmax(1)[:, 1]

    def localise(self, embedding: Tensors, state: Tensors) -> Tensor:
        """(N, H / 4, W / 4) map from 0 to about 1 (Eq. 22 to 26)."""
        config = self.config
        deviation = 1 - (embedding["patches"] @ state["prototypes"].transpose(1, 2)).amax(2)
        response = torch.sigmoid((deviation - state["q95"][:, None]) / config.map_temperature) * self.watched
        attention = embedding["attention"] / embedding["attention"].amax((1, 2), keepdim=True)
        response, attention = (
            F.interpolate(cells[:, None], self.size, mode="bilinear")
            for cells in (response.unflatten(1, self.grid), attention)
        )
        precise = response * (config.attention_floor + attention).pow(config.attention_power)
        covering = F.avg_pool2d(precise, 5, 1, 2, count_include_pad=False) * attention
        return F.avg_pool2d(torch.maximum(precise, config.support * covering), _MAP_CELL)[:, 0]
