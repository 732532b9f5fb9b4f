"""Templates for counting, from a marked example and its matches in good images."""

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.counting.counters import ExampleCounter
from ncedge.datasets.examples import read_example
from ncedge.formats.products import Geometry
from ncedge.imaging.preprocessing import preprocess
from ncedge.models.branch import Embed
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors, take
from ncedge.settings.counting import Concept

TURNS = 8
_REFINEMENTS = 3


def operating_gap(confidences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From (images, K) descending confidences: the usual count, and the bottom and top of the gap after it.

    The usual count is the rank after which confidence drops the furthest on most images.
    """
    top, bottom = confidences[:, :-1].quantile(0.1, dim=0), confidences[:, 1:].quantile(0.9, dim=0)
    if (top - bottom).max() <= 0:
        top, bottom = confidences[:, :-1].quantile(0.5, dim=0), confidences[:, 1:].quantile(0.5, dim=0)
    last = (top - bottom).argmax()
    return last + 1, bottom[last], top[last]


def turned_examples(concept: Concept, step: int, geometry: Geometry, embed: Embed) -> Tensor:
    """(TURNS, 9, D) tokens of the marked box, with its image turned about it."""
    assert concept.image and concept.box
    pixels, (x, y, width, height) = read_example(concept.name, concept.image, concept.box, geometry)
    pivot = (concept.box[0] + concept.box[2] / 2, concept.box[1] + concept.box[3] / 2)
    centre, cells = torch.tensor([[x + width / 2, y + height / 2]]), []
    for turn in range(TURNS):
        rotation = cv2.getRotationMatrix2D(pivot, 360 * turn / TURNS, 1)
        turned = cv2.warpAffine(pixels, rotation, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        cells.append(_cells(embed(preprocess(turned, geometry)[None])["tokens"][0], centre, step)[0])
    return torch.stack(cells)


def learn_templates(counter: ExampleCounter, examples: Tensor, tokens: Tensor, watched: Tensor, most: int) -> Tensors:
    """Each turn of the (C, TURNS, 9, D) examples, averaged with its matches in (N, D, rows, columns) tokens."""
    mean = tokens.mean((0, 2, 3))
    examples = unit(examples - mean)
    state = {"mean": mean, "templates": examples}
    for _ in range(_REFINEMENTS):
        responses = torch.cat([counter.responses(frame[None], take(state, None)) for frame in tokens])
        confidences, places = (counter.peaks(responses) * watched).sort(dim=2, descending=True)
        templates = examples.clone()
        for concept, step in enumerate(counter.steps):
            usual, _, _ = operating_gap(confidences[:, concept, :most])
            if confidences[:, concept, 0].median() < counter.least_confidence:
                continue  # not in this product; averaging would turn it into whatever is
            for frame, response, found in zip(tokens, responses[:, concept], places[:, concept, :usual], strict=True):
                boxes = counter.boxes[concept, found]
                matches = unit(_cells(frame, boxes[:, :2] + boxes[:, 2:] / 2, step) - mean)
                templates[concept].index_add_(0, response.flatten(1)[:, found].argmax(0), matches)
        state["templates"] = unit(templates)
    return state


def _cells(tokens: Tensor, centres: Tensor, step: int) -> Tensor:
    """(M, 9, D) tokens, `step` cells apart, around (M, 2) centres given as shares of a (D, rows, columns) grid."""
    steps = torch.tensor([-step, 0, step])
    offsets = torch.cartesian_prod(steps, steps).flip(1) / torch.tensor(tokens.shape[:0:-1])
    points = 2 * (centres.cpu()[:, None] + offsets) - 1
    return F.grid_sample(tokens[None], points[None].to(tokens), padding_mode="border", align_corners=False)[0].permute(
        1, 2, 0
    )
