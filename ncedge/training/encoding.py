"""Reading images and encoding them, a few at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ncedge.branches.origins import fingerprint
from ncedge.errors import ImageError, NcedgeError
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess, viewport
from ncedge.models.tensors import Tensors, concatenate, take
from ncedge.progress import progress
from ncedge.runtime.routing import thumbnail
from ncedge.training.product import FOUNDERS
from ncedge.training.recipe import RecipeModel
from ncedge.training.report import Report

log = logging.getLogger(__name__)

_POOL_PATCHES = 36864  # held before they are learned: 64 frames of the default size
_MAX_POOL = 64


@dataclass(frozen=True)
class Encoded:
    path: Path
    tensors: Tensors  # one row: the embedding, the `frame`, and the image's `aspect`, `thumbnail` and `fingerprint`


def pool_size(recipe: RecipeModel) -> int:
    """How many encoded images to hold at once."""
    return int(np.clip(_POOL_PATCHES // np.prod(recipe.geometry.grid), FOUNDERS, _MAX_POOL))


def encode_files(recipe: RecipeModel, paths: Sequence[Path], report: Report, label: str) -> Iterator[list[Encoded]]:
    """Batches of the images that can be read. The others are named, and noted in the report."""

    def read() -> Iterator[tuple[Path, Tensors]]:
        for path in progress(paths, label):
            try:
                yield path, _describe(read_image(path), recipe)
            except ImageError as error:
                log.warning("Left out %s: %s", path, error)
                report.unreadable.append(path)

    return _encode(recipe, read())


def encode_pixels(recipe: RecipeModel, path: Path, pictures: Iterable[np.ndarray]) -> list[Encoded]:
    """Pictures that were made from the image at `path`."""
    described = ((path, _describe(pixels, recipe)) for pixels in pictures)
    return [image for batch in _encode(recipe, described) for image in batch]


def _describe(pixels: np.ndarray, recipe: RecipeModel) -> Tensors:
    frame = preprocess(pixels, recipe.geometry)
    _, _, width, height = viewport(pixels.shape, recipe.geometry)
    arrays = {
        "frame": frame,
        "aspect": np.float32(width / height),
        "thumbnail": thumbnail(pixels, recipe.geometry.bit_depth),
        "fingerprint": fingerprint(frame),
    }
    return {name: torch.from_numpy(np.asarray(array)[None]).to(recipe.device) for name, array in arrays.items()}


def _encode(recipe: RecipeModel, images: Iterator[tuple[Path, Tensors]]) -> Iterator[list[Encoded]]:
    size = max(1, pool_size(recipe) // (2 if recipe.device.type == "cuda" else 16))
    if recipe.config.branch_networks:  # SAM3's attention alone takes gigabytes for each frame
        size = 1
    while batch := list(islice(images, size)):
        described = concatenate([tensors for _, tensors in batch])
        embeddings = recipe.embed_lightly(described["frame"].cpu().numpy())
        if not all(tensor.isfinite().all() for tensor in embeddings.values()):
            raise NcedgeError(f"the encoders give values that are not finite for {batch[0][0]}")
        yield [Encoded(path, take(embeddings | described, [index])) for index, (path, _) in enumerate(batch)]
