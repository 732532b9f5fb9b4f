"""Reading and encoding images. Their embeddings wait on disk, so that any number of images fits in memory."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from ncedge.errors import ImageError, NcedgeError
from ncedge.formats.products import Geometry
from ncedge.imaging.decoding import read_image
from ncedge.imaging.fingerprints import fingerprint
from ncedge.imaging.pixel_formats import mismatch
from ncedge.imaging.preprocessing import preprocess, viewport
from ncedge.models.tensors import Tensors, concatenate, take
from ncedge.progress import progress
from ncedge.runtime.routing import thumbnail
from ncedge.training.family import LearnedFamily
from ncedge.training.report import Report

log = logging.getLogger(__name__)

_POOL_PATCHES = 25600  # held at once: 64 frames of the default size
_POSES = 320  # of a product, to cover every angle
_SHIFT = 0.12  # of the frame, at most


@dataclass(frozen=True, eq=False)
class Encoded:
    path: Path
    file: Path  # its `frame` and embedding
    descriptor: torch.Tensor  # (D,)
    fingerprint: np.ndarray
    aspect: float
    thumbnail: np.ndarray


def encode(family: LearnedFamily, paths: Sequence[Path], scratch: Path, report: Report) -> list[Encoded]:
    """The images that can be read. The others are named, and noted in the report."""

    def read() -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
        for path in progress(paths, "Encoding"):
            try:
                pixels = read_image(path)
                if pixels.dtype == np.uint16 and (problem := mismatch(pixels, family.geometry)) and family.products:
                    raise ImageError(problem)
                yield path, pixels, preprocess(pixels, family.geometry)
            except ImageError as error:
                log.warning("Left out %s: %s", path, error)
                report.unreadable.append(path)

    return list(_encode(family, read(), scratch))


def turned_copies(family: LearnedFamily, images: Sequence[Encoded], scratch: Path) -> list[list[Encoded]]:
    """Each image in a few poses, at angles that share the circle evenly with the original."""
    rng, count = np.random.default_rng(family.config.seed), int(np.clip(round(_POSES / len(images)), 3, 12))
    copies = []
    for image in progress(images, "Turning"):
        angles, pixels = 360 * (rng.permutation(count - 1) + rng.uniform(0.5, 1.5)) / count, read_image(image.path)
        poses = (_turned(pixels, angle, rng.uniform(-_SHIFT, _SHIFT, 2), family.geometry) for angle in angles)
        copies.append(list(_encode(family, ((image.path, p, preprocess(p, family.geometry)) for p in poses), scratch)))
    return copies


def pools(family: LearnedFamily, images: Sequence[Encoded], serials: Sequence[int] = ()) -> Iterator[Tensors]:
    """The frames and embeddings of some images, as many at a time as may be held."""
    size = _pool_size(family)
    for start in range(0, len(images), size):
        pool = concatenate([load_file(image.file, str(family.device)) for image in images[start : start + size]])
        numbers = serials[start : start + size] or [-1] * len(pool["frame"])  # -1 was never learned
        yield pool | {"serial": torch.tensor(numbers, device=family.device)}


def _pool_size(family: LearnedFamily) -> int:
    return int(np.clip(_POOL_PATCHES // np.prod(family.geometry.grid), 4, 64))


def _encode(
    family: LearnedFamily, images: Iterator[tuple[Path, np.ndarray, np.ndarray]], scratch: Path
) -> Iterator[Encoded]:
    """From each image's path, pixels and frame."""
    size = max(1, _pool_size(family) // (2 if family.device.type == "cuda" else 16))
    while batch := list(islice(images, 1 if family.config.branch_networks else size)):  # SAM3 takes gigabytes a frame
        embeddings = family.embed(np.stack([frame for _, _, frame in batch]))
        if not all(tensor.isfinite().all() for tensor in embeddings.values()):
            raise NcedgeError(f"the encoders give values that are not finite for {batch[0][0]}")
        for index, (path, pixels, frame) in enumerate(batch):
            own = {k: v.half() if k.endswith(".patches") else v for k, v in take(embeddings, [index]).items()}
            own = {name: each.contiguous() for name, each in own.items()} | {"frame": torch.from_numpy(frame[None])}
            try:
                save_file(own, file := scratch / uuid.uuid4().hex)
            except SafetensorError as error:
                raise NcedgeError(f"training needs room in {scratch.parent}, or in another TMPDIR: {error}") from None
            (_, _, width, height), bits = viewport(pixels.shape, family.geometry), family.geometry.bit_depth
            yield Encoded(path, file, own["descriptor"][0], fingerprint(frame), width / height, thumbnail(pixels, bits))


def _turned(pixels: np.ndarray, angle: float, shift: np.ndarray, geometry: Geometry) -> np.ndarray:
    x, y, width, height = viewport(pixels.shape, geometry)
    pose: np.ndarray = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), angle, 1)
    pose[:, 2] += shift * (width, height)
    border = cv2.BORDER_REPLICATE  # in the corners; a mirror would teach pieces of the part as good
    return cv2.warpAffine(pixels, pose, pixels.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=border)
