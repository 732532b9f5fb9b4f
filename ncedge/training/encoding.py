"""Reading and encoding images. Their embeddings wait on disk, so that any number of images fits in memory."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from ncedge.errors import ImageError, NcedgeError
from ncedge.formats.products import Geometry
from ncedge.imaging.decoding import read_image
from ncedge.imaging.fingerprints import fingerprint
from ncedge.imaging.pixel_formats import mismatch
from ncedge.imaging.preprocessing import View, viewport, views_of
from ncedge.locating.faults import is_whole
from ncedge.locating.finder import Scene
from ncedge.models.tensors import Tensors, concatenate, take
from ncedge.progress import progress
from ncedge.runtime.routing import thumbnail
from ncedge.training.family import LearnedFamily
from ncedge.training.report import Report

log = logging.getLogger(__name__)

_POOL_PATCHES = 25600  # held at once: 64 frames of the default size


@dataclass(frozen=True, eq=False)
class Encoded:
    """An image, or one of its pieces."""

    path: Path
    file: Path  # its `frame` and embedding
    descriptor: torch.Tensor  # (D,)
    fingerprint: np.ndarray
    aspect: float
    thumbnail: np.ndarray
    scene: Scene | None = None  # if a part is looked for
    window: np.ndarray | None = None  # (2, 3) from the input to the viewport, if the piece was cut out


def encode(family: LearnedFamily, paths: Sequence[Path], scratch: Path, report: Report) -> list[Encoded]:
    """The images that can be read, or their whole pieces. The others are named, and noted in the report."""

    def read() -> Iterator[tuple[Path, np.ndarray, View]]:
        for path in progress(paths, "Encoding"):
            try:
                pixels = read_image(path)
                if pixels.dtype == np.uint16 and (problem := mismatch(pixels, family.geometry)) and family.products:
                    raise ImageError(problem)
                yield from ((path, pixels, view) for view in _whole_views(pixels, family.geometry))
            except ImageError as error:
                log.warning("Left out %s: %s", path, error)
                report.unreadable.append(path)

    return list(_encode(family, read(), scratch))


def _whole_views(pixels: np.ndarray, geometry: Geometry) -> list[View]:
    views, locator = views_of(pixels, geometry), geometry.locator
    if not (whole := [view for view in views if not (view.piece and locator) or is_whole(view.piece, locator)]):
        raise ImageError("it shows no whole piece")
    return whole


def pools(family: LearnedFamily, images: Sequence[Encoded], serials: Sequence[int] = ()) -> Iterator[Tensors]:
    """The frames and embeddings of some images, as many at a time as may be held."""
    size = _pool_size(family)
    for start in range(0, len(images), size):
        pool = concatenate([load_file(image.file, str(family.device)) for image in images[start : start + size]])
        numbers = serials[start : start + size] or [-1] * len(pool["frame"])  # -1 was never learned
        yield pool | {"serial": torch.tensor(numbers, device=family.device)}


def _pool_size(family: LearnedFamily) -> int:
    return int(np.clip(_POOL_PATCHES // np.prod(family.geometry.grid), 4, 64))


def _encode(family: LearnedFamily, images: Iterator[tuple[Path, np.ndarray, View]], scratch: Path) -> Iterator[Encoded]:
    """From each image's path, pixels and view."""
    size = max(1, _pool_size(family) // (2 if family.device.type == "cuda" else 16))
    while batch := list(islice(images, 1 if family.config.branch_networks else size)):  # SAM3 takes gigabytes a frame
        embeddings = family.embed(np.stack([view.frame for _, _, view in batch]))
        if not all(tensor.isfinite().all() for tensor in embeddings.values()):
            raise NcedgeError(f"the encoders give values that are not finite for {batch[0][0]}")
        for index, (path, pixels, view) in enumerate(batch):
            own = {k: v.half() if k.endswith(".patches") else v for k, v in take(embeddings, [index]).items()}
            own = {name: each.contiguous() for name, each in own.items()} | {
                "frame": torch.from_numpy(view.frame[None])
            }
            try:
                save_file(own, file := scratch / uuid.uuid4().hex)
            except SafetensorError as error:
                raise NcedgeError(f"training needs room in {scratch.parent}, or in another TMPDIR: {error}") from None
            (_, _, width, height), bits = viewport(pixels.shape, family.geometry), family.geometry.bit_depth
            mark = fingerprint(view.frame, view.window)
            looks = own["descriptor"][0], mark, width / height, thumbnail(pixels, bits)
            yield Encoded(path, file, *looks, view.scene, view.window)
