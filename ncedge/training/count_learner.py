"""Learning to count: templates from a marked example, and operating points from good images."""

import logging
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.config import Concept
from ncedge.errors import ImageError, NcedgeError, UsageError
from ncedge.manifests import Geometry
from ncedge.models.counting import LEVELS, Counting
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors, take
from ncedge.runtime.images import read_image
from ncedge.runtime.preprocessing import preprocess, to_input, viewport
from ncedge.training.learner import Learner
from ncedge.training.origins import Kinship

log = logging.getLogger(__name__)

TURNS = 8
_REFINEMENTS = 3
# Of the gap between instances and everything else. Good images never show the hole or seat that a
# missing part leaves, which is more like the part than the background is, so its lower half is not safe.
_LEVEL_SPAN = (0.6, 0.9)


def read_example(concept: Concept, geometry: Geometry) -> tuple[np.ndarray, tuple[float, ...]]:
    """A marked image, and its box as x, y, width, height in shares of the model's input."""
    assert concept.image and concept.box
    try:
        pixels = read_image(Path(concept.image))
        left, top, width, height = viewport(pixels.shape, geometry)
    except ImageError as error:
        raise NcedgeError(f"the example of {concept.name}, {concept.image}: {error}") from None
    x, y, w, h = concept.box
    if x < left or y < top or x + w > left + width or y + h > top + height:
        where = "the region of interest" if geometry.roi else f"{concept.image}, which is {width}×{height}"
        raise UsageError(f"the box of {concept.name}, {x},{y},{w},{h}, lies outside {where}")
    xs, ys = to_input(np.array([x, x + w]) - left, np.array([y, y + h]) - top, (width, height), geometry)
    box = np.array([xs[0], ys[0], xs[1] - xs[0], ys[1] - ys[0]]) / np.tile(geometry.size, 2)
    if min(box[2:] * geometry.size) < geometry.patch:
        raise UsageError(f"{concept.name} is smaller than one patch of the model; raise `patches` or set --roi")
    return pixels, tuple(box.tolist())


def operating_gap(confidences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From (images, K) descending confidences: the usual count, and the bottom and top of the gap after it.

    The usual count is the rank after which confidence drops the furthest on most images.
    """
    top, bottom = confidences[:, :-1].quantile(0.1, dim=0), confidences[:, 1:].quantile(0.9, dim=0)
    if (top - bottom).max() <= 0:
        top, bottom = confidences[:, :-1].quantile(0.5, dim=0), confidences[:, 1:].quantile(0.5, dim=0)
    last = (top - bottom).argmax()
    return last + 1, bottom[last], top[last]


class CountLearner(Learner):
    def __init__(self, branch: Counting, geometry: Geometry, tokens_of: Callable[[np.ndarray], Tensor]) -> None:
        """`tokens_of` gives the (N, D, rows, columns) tokens of (N, H, W, 3) frames."""
        super().__init__()
        self.branch, self.config, self.geometry, self.tokens_of = branch, branch.config, geometry, tokens_of

    def observe(self, frames: np.ndarray, embedding: Tensors) -> None:
        if self.branch.by_example and "examples" not in self.shared:
            marked = zip(self.config.concepts, self.branch.by_example.steps, strict=False)
            self.shared["examples"] = torch.stack([self._turned_examples(*pair) for pair in marked])

    def _turned_examples(self, concept: Concept, step: int) -> Tensor:
        """(TURNS, 9, D) tokens of the marked box, with its image turned about it."""
        pixels, (x, y, width, height) = read_example(concept, self.geometry)
        assert concept.box
        pivot = (concept.box[0] + concept.box[2] / 2, concept.box[1] + concept.box[3] / 2)
        centre = torch.tensor([[x + width / 2, y + height / 2]])
        cells = []
        for turn in range(TURNS):
            rotation = cv2.getRotationMatrix2D(pivot, 360 * turn / TURNS, 1)
            turned = cv2.warpAffine(pixels, rotation, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
            cells.append(_cells(self.tokens_of(preprocess(turned, self.geometry)[None])[0], centre, step)[0])
        return torch.stack(cells)

    def learn(self, store: Tensors, embedding: Tensors, kinship: Kinship) -> Tensors:
        if self.branch.by_example and "templates" not in store:
            store |= self._templates(embedding["tokens"])
        return {"ranked": self._confidences(store, embedding)}

    def _templates(self, tokens: Tensor) -> Tensors:
        """Templates for a product, from its first images: each turn's example, averaged with its matches."""
        counter, mean = self.branch.by_example, tokens.mean((0, 2, 3))
        assert counter
        examples = unit(self.shared["examples"] - mean)
        state = {"mean": mean, "templates": examples}
        for _ in range(_REFINEMENTS):
            responses = torch.cat([counter.responses(frame[None], take(state, None)) for frame in tokens])
            confidences, places = (counter.peaks(responses) * self.branch.watched).sort(dim=2, descending=True)
            templates = examples.clone()
            for concept, step in enumerate(counter.steps):
                usual, _, _ = operating_gap(confidences[:, concept, : self.config.max_instances])
                if confidences[:, concept, 0].median() < counter.least_confidence:
                    continue  # not in this product; averaging would turn it into whatever is
                for frame, response, found in zip(
                    tokens, responses[:, concept], places[:, concept, :usual], strict=True
                ):
                    boxes = counter.boxes[concept, found]
                    matches = unit(_cells(frame, boxes[:, :2] + boxes[:, 2:] / 2, step) - mean)
                    templates[concept].index_add_(0, response.flatten(1)[:, found].argmax(0), matches)
            state["templates"] = unit(templates)
        return state

    def _confidences(self, store: Tensors, embedding: Tensors) -> Tensor:
        frames = range(len(embedding["origin"]))
        return torch.cat([self.branch.propose(take(embedding, [i]), take(store, None))[0] for i in frames])

    def found(self, ledger: Tensors) -> list[bool]:
        """Whether each concept appears in a product's good images."""
        counters = [self.branch.by_example if c.image else self.branch.by_name for c in self.config.concepts]
        typical = ledger["ranked"][:, :, 0].quantile(0.75, dim=0)
        return [bool(c and value >= c.least_confidence) for c, value in zip(counters, typical, strict=True)]

    def _statistics(self, ledger: Tensors) -> Tensors:
        """Levels, and the mean, deviation and reliability of the counts at them, each (C, LEVELS)."""
        confidences, floor = ledger["ranked"], self.config.deviation_floor
        shares = torch.linspace(*_LEVEL_SPAN, LEVELS, device=confidences.device)
        gaps = [
            operating_gap(concept)[1:] if found else (concept.max(), concept.new_ones(()))
            for concept, found in zip(confidences.unbind(1), self.found(ledger), strict=True)
        ]
        levels = torch.stack([bottom + shares * (top - bottom) for bottom, top in gaps])
        counts = self.branch.count(confidences, levels[None])
        usual, deviation = counts.mean(0), counts.std(0, correction=0).clamp(min=floor)
        variation = deviation / (usual + floor)
        reliability = 1 / (1 + (variation / self.config.reliability_scale) ** 2)
        return {"levels": levels, "usual": usual, "deviation": deviation, "reliability": reliability}

    def held_out(self, store: Tensors, ledger: Tensors, evidence: Tensors, kinship: Kinship) -> Tensor:
        """Not held out: templates are means of many matches, and counts are whole numbers."""
        confidences = evidence["ranked"] if "ranked" in evidence else self._confidences(store, evidence)
        return self.branch.deviations(confidences, take(self._statistics(ledger), None)).sum(1)

    def state(self, store: Tensors, ledger: Tensors) -> Tensors:
        return store | self._statistics(ledger)


def _cells(tokens: Tensor, centres: Tensor, step: int) -> Tensor:
    """(M, 9, D) tokens, `step` cells apart, around (M, 2) centres given as shares of a (D, rows, columns) grid."""
    steps = torch.tensor([-step, 0, step])
    offsets = torch.cartesian_prod(steps, steps).flip(1) / torch.tensor(tokens.shape[:0:-1])
    points = 2 * (centres.cpu()[:, None] + offsets) - 1
    return F.grid_sample(tokens[None], points[None].to(tokens), padding_mode="border", align_corners=False)[0].permute(
        1, 2, 0
    )
