"""Deciding whether a family's part is looked for, and learning how."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ncedge.datasets.examples import read_marked
from ncedge.errors import ImageError, UsageError
from ncedge.formats.locator import Locator
from ncedge.formats.products import Geometry
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import seen_of, to_rgb
from ncedge.locating.templates import Example, learn_locator, marked, middle, typical
from ncedge.resizing import resize
from ncedge.settings.config import Config

log = logging.getLogger(__name__)

_LOOKS = 32
_GLANCE = 128  # pixels a side
_SMALLEST = 1 / 32  # of the frame, from side to side; the search would take too long for a smaller piece


def choose_locator(paths: Sequence[Path], config: Config, geometry: Geometry) -> Locator | None:
    """None for a texture, or a part that is not clearly seen in nearly all images. `geometry` is the frame's."""
    if not (config.locate or config.piece or config.free_pose):
        return None
    some = [paths[index] for index in np.unique(np.linspace(0, len(paths) - 1, _LOOKS).astype(int))]
    example = _marked(config, geometry) if config.piece else _unmarked(some, geometry, config.free_pose)
    if not example:
        return None
    frames = (pixels for _, pixels in _frames(some, geometry))
    locator, reliable = learn_locator(example, frames, several=bool(config.piece), free=config.free_pose)
    if config.piece or config.free_pose:
        if not reliable:
            log.warning("The part is not clearly found in all images; mark a typical one tightly with --piece")
        return locator
    if not reliable or (locator.aligned and config.shares_input):
        return None
    if locator.aligned:
        log.info("The part moves or turns, so it is found and aligned")
    return locator


def _marked(config: Config, geometry: Geometry) -> Example:
    assert config.piece
    pixels, box = read_marked("the piece", config.piece.image, config.piece.box, geometry)
    example = marked(seen_of(pixels, geometry), box)
    if example.mask.mean() < _SMALLEST**2:
        raise UsageError(f"the piece covers less than 1/{_SMALLEST**-2:.0f} of the frame; set --roi or move closer")
    return example


def _unmarked(paths: Sequence[Path], geometry: Geometry, needed: bool) -> Example | None:
    """A part that stands out from a plain ground. If one is `needed`, the middle of a frame stands in for it."""
    glances = {path: to_rgb(resize(pixels, (_GLANCE, _GLANCE))) for path, pixels in _frames(paths, geometry)}
    pictures = np.array([*glances.values()])
    if not glances or not (found := typical(pictures) or (needed and middle(pictures))):
        return None
    return Example(seen_of(read_image([*glances][found[0]]), geometry), found[1])


def _frames(paths: Sequence[Path], geometry: Geometry) -> Iterator[tuple[Path, np.ndarray]]:
    for path in paths:
        with suppress(ImageError):  # it is named when it is encoded
            yield path, seen_of(read_image(path), geometry)
