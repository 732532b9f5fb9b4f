"""Patch memory (calibrated fusion, Eq. 2): how far the oddest patches are from any good one."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.config import MemoryConfig
from ncedge.manifests import Geometry
from ncedge.models.branch import Branch
from ncedge.models.encoders import Features
from ncedge.models.tensors import Tensors

_MAX_TOP_K = 3840  # TensorRT's limit


class PatchMemory(Branch):
    axis = "structural"
    floor = 0.05
    watched: Tensor

    def __init__(self, config: MemoryConfig, geometry: Geometry, watched: Tensor) -> None:
        """`watched` is (rows, columns): 1 for the cells that count and 0 for ignored ones."""
        super().__init__()
        self.config, self.grid = config, (watched.shape[0], watched.shape[1])
        self.search_dtype = torch.float32
        self.register_buffer("watched", watched.flatten())
        # A share of one tile, so that a small defect is not averaged away in a large frame.
        cells = min(int(watched.sum()), watched.numel() * math.prod(geometry.tile) // math.prod(geometry.size))
        self.top = min(_MAX_TOP_K, max(1, round(config.top * cells)))

    def use_fp16(self) -> None:
        self.search_dtype = torch.float16

    def embed(self, features: Features) -> Tensors:
        return {"patches": features.patches(self.config.depths, self.grid)}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        patches, rows = embedding["patches"], state["rows"]
        similarity = patches.to(self.search_dtype) @ rows.to(self.search_dtype).transpose(1, 2)
        distances = self.distances(patches, rows, similarity) * self.watched
        return {"raw": self.pool(distances), "raw_map": distances.unflatten(1, self.grid)}

    @staticmethod
    def distances(patches: Tensor, rows: Tensor, similarity: Tensor) -> Tensor:
        """(N, L) distances from (N, L, D) patches to their most similar of (N, R, D) unit rows.

        The product only picks the row. The distance is taken afresh in FP32, so that it suffers
        from neither cancellation nor a low-precision search.
        """
        frames, capacity, _ = rows.shape
        nearest = similarity.argmax(2) + capacity * torch.arange(frames, device=rows.device)[:, None]
        return (patches - F.embedding(nearest, rows.flatten(0, 1)).float()).square().sum(2).sqrt()

    def pool(self, distances: Tensor) -> Tensor:
        return distances.topk(self.top, dim=1).values.mean(1)
