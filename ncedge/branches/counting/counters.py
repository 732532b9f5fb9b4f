"""Counters: each proposes instances of its concepts, with a confidence for every one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors
from ncedge.settings.counting import Concept

_TIE_BREAK = 1e-3  # across the frame; low precision can give two neighbouring cells one value


class Counter(nn.Module, ABC):
    least_confidence: float  # a concept that never reaches it has not been found

    def embed(self, pixels: Tensor, tokens: Tensor) -> Tensors:
        """What `forward` needs of (N, 3, H, W) RGB from 0 to 255, or of the (N, D, rows, columns) tokens."""
        return {"tokens": tokens}

    @abstractmethod
    def forward(self, embedding: Tensors, state: Tensors) -> tuple[Tensor, Tensor]:
        """Confidences (N, concepts, Q), and boxes (N, concepts, Q, 4) as x, y, w, h in shares of the input."""


class ExampleCounter(Counter):
    """Correlates the detector's own tokens with 3 × 3 templates of a marked example, one per turn."""

    least_confidence = 0.4
    boxes: Tensor

    def __init__(self, concepts: Sequence[Concept], grid: tuple[int, int]) -> None:
        super().__init__()
        rows, columns = grid
        extents = [concept.extent or (0, 0) for concept in concepts]
        cells = [min(width * columns, height * rows) for width, height in extents]
        self.steps = [max(1, round(side / 3)) for side in cells]  # between a template's cells
        self.reaches = [max(1, round(0.7 * side)) for side in cells]  # of one instance's peak
        y, x = torch.meshgrid((torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns, indexing="ij")
        centres = torch.stack([x, y], dim=2).flatten(0, 1)
        sizes = torch.tensor(extents)[:, None].expand(-1, len(centres), 2)
        self.register_buffer("boxes", torch.cat([centres - sizes / 2, sizes], dim=2))

    def responses(self, tokens: Tensor, state: Tensors) -> Tensor:
        """(N, concepts, turns, rows, columns) mean cosines, from `mean` (N, D) and `templates` (N, C, T, 9, D)."""
        rows, columns = tokens.shape[2:]
        centred = unit(tokens.flatten(2).transpose(1, 2) - state["mean"][:, None])
        templates = state["templates"]
        cosines = (templates.flatten(1, 3) @ centred.transpose(1, 2)).view(*templates.shape[:4], rows, columns)
        responses = []
        for concept, step in zip(cosines.unbind(1), self.steps, strict=True):
            cells = F.pad(concept.flatten(1, 2), [step] * 4).unflatten(1, (-1, 9)).unbind(2)
            offsets = [(step * row, step * column) for row in range(3) for column in range(3)]
            shifted = [c[..., y : y + rows, x : x + columns] for c, (y, x) in zip(cells, offsets, strict=True)]
            responses.append(torch.stack(shifted).mean(0))
        return torch.stack(responses, dim=1)

    def peaks(self, responses: Tensor) -> Tensor:
        """(N, concepts, L): the response where it is the highest of any concept nearby, and 0 elsewhere."""
        best = responses.amax(2)
        order = torch.arange(math.prod(best.shape[1:]), device=best.device).view(best.shape[1:])
        best = best + _TIE_BREAK * order / order.numel()
        rivals = best.amax(1, keepdim=True)
        nearby = torch.cat([F.max_pool2d(rivals, 2 * reach + 1, 1, reach) for reach in self.reaches], dim=1)
        return (best * (best >= nearby)).flatten(2)

    def forward(self, embedding: Tensors, state: Tensors) -> tuple[Tensor, Tensor]:
        confidences = self.peaks(self.responses(embedding["tokens"], state))
        return confidences, self.boxes.expand(len(confidences), -1, -1, -1)
