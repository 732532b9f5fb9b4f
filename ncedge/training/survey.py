"""Choosing a model's geometry from a look at some of its images."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ncedge.config import Config
from ncedge.errors import ImageError, NcedgeError, UsageError
from ncedge.manifests import Geometry
from ncedge.runtime.images import check_pixels, read_image, read_mask
from ncedge.runtime.preprocessing import crop, viewport

_LOOKS = 32
_MIN_SIDE = 4  # patches
_DEFECT_PIXELS = 4  # what the smallest defect measures at the model's input
_MAX_PATCHES = 65536


class Survey:
    """The typical size and the bit depth of a training set, from images spread evenly over it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        shapes, brightest, problem = [], 0, ""
        step = max(1, len(paths) // _LOOKS)
        for path in (path for offset in range(step) for path in paths[offset::step]):
            try:
                check_pixels(pixels := read_image(path))
            except ImageError as error:
                problem = problem or f"{path}: {error}"
                continue
            shapes.append(pixels.shape[:2])
            if pixels.dtype == np.uint16:
                brightest = max(brightest, int(pixels.max()))
            if len(shapes) == _LOOKS:
                break
        if not shapes:
            raise NcedgeError(f"no image can be read; {problem}")
        self.shape = sorted(shapes, key=lambda shape: shape[1] / shape[0])[len(shapes) // 2]
        self.bit_depth = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits) if brightest else 16

    def geometry(self, config: Config, patch: int) -> Geometry:
        """About `config.patches` patches at the images' aspect ratio, or more for small defects."""
        draft = Geometry(size=(1, 1), tile=(1, 1), patch=patch, roi=config.roi)
        try:
            _, _, width, height = viewport(self.shape, draft)
        except ImageError as error:
            raise UsageError(str(error)) from None
        most = config.patches // _MIN_SIDE
        rows = int(np.clip(round(math.sqrt(config.patches * height / width)), _MIN_SIDE, most))
        grid = tile = (max(_MIN_SIDE, round(config.patches / rows)), rows)
        if config.size:
            grid = tile = (round(config.size[0] / patch), round(config.size[1] / patch))
        elif config.smallest_defect:
            scale = min(1, _DEFECT_PIXELS / config.smallest_defect) / patch
            grid = (max(grid[0], math.ceil(width * scale)), max(grid[1], math.ceil(height * scale)))
            tile = _tile(grid, config.patches)
        if math.prod(grid) > _MAX_PATCHES:
            raise UsageError(
                f"this needs {math.prod(grid)} patches a frame, and the limit is {_MAX_PATCHES}; "
                "set a region of interest or a larger smallest defect"
            )
        sizes = {"size": (patch * grid[0], patch * grid[1]), "tile": (patch * tile[0], patch * tile[1])}
        return draft.model_copy(update=sizes | {"bit_depth": config.bit_depth or self.bit_depth})

    def ignored(self, mask: Path, geometry: Geometry) -> np.ndarray:
        """(H, W) bool at the input size. A pixel is ignored if any source pixel under it is."""
        pixels, (height, width) = read_mask(mask), self.shape
        if not math.isclose(pixels.shape[1] / pixels.shape[0], width / height, rel_tol=0.05):
            raise UsageError(f"{mask} is {pixels.shape[1]}×{pixels.shape[0]}, but the images are {width}×{height}")
        full = cv2.resize(pixels.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
        ignored = cv2.resize(crop(full, geometry), geometry.size, interpolation=cv2.INTER_AREA) > 0
        ignored = cv2.dilate(ignored.view(np.uint8), np.ones((3, 3), np.uint8)) > 0  # resizing bleeds
        if ignored.all():
            raise UsageError(f"{mask} ignores everything; paint what to ignore white and the rest black")
        return ignored


def _tile(grid: tuple[int, int], patches: int) -> tuple[int, int]:
    """The whole grid while it is small, and otherwise a tile of about `patches` that fits in it."""
    if math.prod(grid) <= 2 * patches:
        return grid
    side = max(2 * _MIN_SIDE, round(math.sqrt(patches)))
    return min(grid[0], side), min(grid[1], side)
