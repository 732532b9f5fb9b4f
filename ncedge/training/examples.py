"""Adding marked images to a product: its examples of defects, and its harmless places."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ncedge.datasets.defects import Marked
from ncedge.datasets.verdicts import HARMLESS
from ncedge.formats.products import MAX_DEFECTS
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import to_input_mask
from ncedge.models.tensors import concatenate
from ncedge.training.encoding import Encoded, pools
from ncedge.training.family import LearnedFamily
from ncedge.training.harmless import with_harmless
from ncedge.training.learning import evidence_of
from ncedge.training.model import TrainedModel
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Report
from ncedge.training.sorting import Lot, claim, leave_out

Places = dict[str, np.ndarray]  # (H, W) bool, by kind


class Example(NamedTuple):
    frame: np.ndarray  # (H, W, 3)
    place: np.ndarray  # (H, W) bool; empty if it is not known
    kind: str


def add(model: TrainedModel, images: Sequence[Marked], scratch: Path, report: Report) -> list[Lot]:
    """Give each image to its product. Returns the lots that they made."""
    marked, kinds = {each.path: each for each in images}, list(model.kinds)
    lots, unknown = claim(model, list(marked), scratch, report)
    leave_out(unknown, "it is like no product, so it is rejected anyway", report)
    for lot in lots:
        lot.family.products[lot.product.name] = _with_marked(lot, marked, kinds, report)
    model.kinds = tuple(kinds)
    return lots


def _with_marked(lot: Lot, marked: Mapping[Path, Marked], kinds: list[str], report: Report) -> LearnedProduct:
    """The lot's product with what its images teach. New names are added to the model's `kinds`."""
    family, product = lot.family, lot.product
    torch.manual_seed(family.config.seed + product.next_serial)
    examples: dict[bytes, list[Example]] = {}  # by frame
    for each in map(Example, product.defects.cpu().numpy(), product.places.cpu().numpy(), product.kinds):
        examples.setdefault(each.frame.tobytes(), []).append(each)
    for image, places in _places(lot, marked, report):
        frame = next(pools(family, [image]))["frame"][0].cpu().numpy()
        if (harmless := places.pop(HARMLESS, None)) is not None and harmless.any():
            defects = np.any([np.zeros_like(harmless), *places.values()], axis=0)
            product = with_harmless(family, product, frame, harmless, defects)
            report.harmless[product.name] = report.harmless.get(product.name, 0) + 1
        new = [Example(frame, place, _as_known(kind, kinds)) for kind, place in places.items()]
        former = examples.pop(frame.tobytes(), [])
        says_nothing = len(new) == 1 and not new[0].kind and not new[0].place.any()
        examples[frame.tobytes()] = former if former and says_nothing else new
    return _with_examples(product, [example for each in examples.values() for example in each], family.device)


def _places(lot: Lot, marked: Mapping[Path, Marked], report: Report) -> Iterator[tuple[Encoded, Places]]:
    """The images that teach something, with their places at the model's size. Of a frame's pieces, only some do."""
    family = lot.family
    for path in dict.fromkeys(image.path for image in lot.images):
        pieces, found = [image for image in lot.images if image.path == path], defaultdict[Encoded, Places](dict)
        for kind, mask in marked[path].places(read_image(path).shape).items():
            if not mask.any():
                found[_oddest_piece(lot, pieces)][kind] = np.zeros(family.geometry.size[::-1], bool)
                continue
            count, blobs = cv2.connectedComponents(mask.view(np.uint8)) if pieces[1:] else (2, mask)
            for blob in range(1, count):
                seen = {each: _seen(family, blobs == blob, each) for each in pieces}
                if seen[piece := max(pieces, key=lambda each: _centrality(seen[each]))].any():
                    found[piece][kind] = found[piece].get(kind, False) | seen[piece]
        if not found:
            leave_out([path], "its mark lies outside what the model inspects", report)
        yield from found.items()


def _seen(family: LearnedFamily, mask: np.ndarray, image: Encoded) -> np.ndarray:
    place = to_input_mask(mask, image.window, family.geometry) > 0
    return place if family.ignored is None else place & ~family.ignored


def _centrality(place: np.ndarray) -> float:
    """A piece's input also shows the edges of its neighbours."""
    rows, columns = (np.bartlett(side + 2)[1:-1] for side in place.shape)
    return float(rows @ place @ columns)


def _oddest_piece(lot: Lot, pieces: list[Encoded]) -> Encoded:
    """Where nobody has said which piece is the bad one."""
    if not pieces[1:]:
        return pieces[0]
    family, product = lot.family, lot.product
    found = family.held_out(
        product, concatenate([evidence_of(family, product, each) for each in pools(family, pieces)])
    )
    usual = np.maximum(np.median(raw := family.raw(found), axis=0), family.floors)
    return pieces[int((raw / usual)[:, [bool(each.oddest_width) for each in family.branches.values()]].sum(1).argmax())]


def _as_known(kind: str, kinds: list[str]) -> str:
    """Letter case makes no new kind."""
    if kind and kind.casefold() not in map(str.casefold, kinds):
        kinds.append(kind)
    return next((known for known in kinds if known.casefold() == kind.casefold()), "")


def _with_examples(product: LearnedProduct, examples: Sequence[Example], device: torch.device) -> LearnedProduct:
    """Where there are too many, the oldest of the commonest kind go, so that a rare kind is not forgotten."""
    kept = list(examples)
    while len(kept) > MAX_DEFECTS:
        ((commonest, _),) = Counter(each.kind for each in kept).most_common(1)
        del kept[[each.kind for each in kept].index(commonest)]
    frames, places = (torch.from_numpy(np.array([each[n] for each in kept], np.uint8)).to(device) for n in (0, 1))
    return replace(product, defects=frames, places=places.bool(), kinds=tuple(each.kind for each in kept))
