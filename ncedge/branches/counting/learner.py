"""Learning to count: templates from a marked example, and operating points from good images."""

import logging
from collections.abc import Mapping
from itertools import compress

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.counting.module import LEVELS, Counting
from ncedge.branches.counting.settings import Concept
from ncedge.branches.learner import Learner, Tools
from ncedge.branches.origins import LeaveOut
from ncedge.datasets.examples import read_example
from ncedge.errors import NcedgeError
from ncedge.formats.products import is_steady
from ncedge.imaging.preprocessing import preprocess
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors, take

log = logging.getLogger(__name__)

TURNS = 8
_REFINEMENTS = 3
# Of the gap between instances and everything else. Good images never show the hole or seat that a
# missing part leaves, which is more like the part than the background is, so its lower half is not safe.
_LEVEL_SPAN = (0.6, 0.9)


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
    def __init__(self, branch: Counting, tools: Tools) -> None:
        super().__init__()
        self.branch, self.config, self.tools = branch, branch.config, tools

    def observe(self, frames: np.ndarray, embedding: Tensors) -> None:
        if self.branch.by_example and "examples" not in self.shared:
            marked = zip(self.config.concepts, self.branch.by_example.steps, strict=False)
            self.shared["examples"] = torch.stack([self._turned_examples(*pair) for pair in marked])

    def _turned_examples(self, concept: Concept, step: int) -> Tensor:
        """(TURNS, 9, D) tokens of the marked box, with its image turned about it."""
        assert concept.image and concept.box
        pixels, (x, y, width, height) = read_example(concept.name, concept.image, concept.box, self.tools.geometry)
        pivot = (concept.box[0] + concept.box[2] / 2, concept.box[1] + concept.box[3] / 2)
        centre = torch.tensor([[x + width / 2, y + height / 2]])
        cells = []
        for turn in range(TURNS):
            rotation = cv2.getRotationMatrix2D(pivot, 360 * turn / TURNS, 1)
            turned = cv2.warpAffine(pixels, rotation, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
            tokens = self.tools.embed(preprocess(turned, self.tools.geometry)[None])["tokens"]
            cells.append(_cells(tokens[0], centre, step)[0])
        return torch.stack(cells)

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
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

    def found(self, calibration_set: Tensors) -> list[bool]:
        """Whether each concept appears in a product's good images."""
        counters = [self.branch.by_example if c.image else self.branch.by_name for c in self.config.concepts]
        typical = calibration_set["ranked"][:, :, 0].quantile(0.75, dim=0)
        return [bool(c and value >= c.least_confidence) for c, value in zip(counters, typical, strict=True)]

    def _statistics(self, calibration_set: Tensors) -> Tensors:
        """Levels, and the mean, deviation and reliability of the counts at them, each (C, LEVELS)."""
        confidences, floor = calibration_set["ranked"], self.config.deviation_floor
        shares = torch.linspace(*_LEVEL_SPAN, LEVELS, device=confidences.device)
        gaps = [
            operating_gap(concept)[1:] if found else (concept.max(), concept.new_ones(()))
            for concept, found in zip(confidences.unbind(1), self.found(calibration_set), strict=True)
        ]
        levels = torch.stack([bottom + shares * (top - bottom) for bottom, top in gaps])
        counts = self.branch.count(confidences, levels[None])
        usual, deviation = counts.mean(0), counts.std(0, correction=0).clamp(min=floor)
        variation = deviation / (usual + floor)
        reliability = 1 / (1 + (variation / self.config.reliability_scale) ** 2)
        return {"levels": levels, "usual": usual, "deviation": deviation, "reliability": reliability}

    def review(self, calibration_sets: Mapping[str, Tensors]) -> None:
        """Say what the good images hold of each concept, and fail on one that they never show."""
        found = [self.found(each) for each in calibration_sets.values()]
        for concept, flags in zip(self.config.concepts, zip(*found, strict=True), strict=True):
            if not any(flags):
                advice = (
                    "check its box" if concept.image else "try other words, or mark an example with NAME=IMAGE:X,Y,W,H"
                )
                raise NcedgeError(f"{concept.name!r} was not found in the good images; {advice}")
        for product, evidence in calibration_sets.items():
            counts = self.branch.count(evidence["ranked"], self._statistics(evidence)["levels"][None])[..., LEVELS // 2]
            for concept, seen in zip(self.config.concepts, counts.T, strict=True):
                usual = seen.mean().round()
                varies = "; it varies, so a miscount only raises the score" * (
                    concept.name not in self.steady_counts(evidence)
                )
                log.info(
                    "%s: %d × %s, in %d of %d images%s",
                    product,
                    usual,
                    concept.name,
                    (seen == usual).sum(),
                    len(seen),
                    varies,
                )

    def steady_counts(self, calibration_set: Tensors) -> tuple[str, ...]:
        mean, deviation = (self._statistics(calibration_set)[name][:, LEVELS // 2] for name in ("usual", "deviation"))
        steady = is_steady(mean, deviation, self.config.deviation_floor).tolist()
        return tuple(concept.name for concept in compress(self.config.concepts, steady))

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        """Not held out: templates are means of many matches, and counts are whole numbers."""
        confidences = evidence["ranked"] if "ranked" in evidence else self._confidences(store, evidence)
        return self.branch.deviations(confidences, take(self._statistics(calibration_set), None)).sum(1)

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        return store | self._statistics(calibration_set)


def _cells(tokens: Tensor, centres: Tensor, step: int) -> Tensor:
    """(M, 9, D) tokens, `step` cells apart, around (M, 2) centres given as shares of a (D, rows, columns) grid."""
    steps = torch.tensor([-step, 0, step])
    offsets = torch.cartesian_prod(steps, steps).flip(1) / torch.tensor(tokens.shape[:0:-1])
    points = 2 * (centres.cpu()[:, None] + offsets) - 1
    return F.grid_sample(tokens[None], points[None].to(tokens), padding_mode="border", align_corners=False)[0].permute(
        1, 2, 0
    )
