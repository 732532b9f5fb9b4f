"""Choosing a model's geometry from a look at some of its images."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ncedge.datasets.masks import read_mask
from ncedge.errors import ImageError, NcedgeError, UsageError
from ncedge.formats.locator import Locator
from ncedge.formats.products import Focus, Geometry
from ncedge.imaging.decoding import check_pixels, read_image
from ncedge.imaging.pixel_formats import pixel_format
from ncedge.imaging.preprocessing import crop, to_input_image, viewport
from ncedge.locating.finder import Finder, template_picture
from ncedge.resizing import resize
from ncedge.settings.config import Config

log = logging.getLogger(__name__)

_LOOKS = 32
_MIN_SIDE = 4  # patches
_DEFECT_PIXELS = 4  # what the smallest defect measures at the model's input
_MOST_SHRINK = 5  # a larger frame gets more patches, or defects that anyone can see would pass
_MAX_PATCHES = 65536
_LEAST_ZOOM = 1.5  # a finer grid helps even where the image has no more pixels to give
_THUMBNAIL = 128  # pixels a side
_FAINT = 0.15  # of the strong edges' gradient; anything less is background
_WORTHWHILE = 0.75  # the part's box must cover less of the frame than this


class Survey:
    """The typical size, bit depth and colour mode of a training set, from images spread evenly over it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        shapes, problem = [], ""
        self._pictures, self._deep, self._brightest = [], [], []
        step = max(1, len(paths) // _LOOKS)
        for path in (path for offset in range(step) for path in paths[offset::step]):
            try:
                check_pixels(pixels := read_image(path))
            except ImageError as error:
                problem = problem or f"{path}: {error}"
                continue
            shapes.append(pixels.shape[:2])
            if len(shapes) <= _LOOKS:
                self._pictures.append(np.atleast_3d(resize(pixels, (_THUMBNAIL, _THUMBNAIL))))
                self._deep.append(pixels.dtype == np.uint16)
            if pixels.dtype == np.uint16:
                self._brightest.append(int(pixels.max()))
            if len(shapes) >= _LOOKS and not self._brightest:  # the depth of 16-bit files rests on all of them
                break
        if not shapes:
            raise NcedgeError(f"no image can be read; {problem}")
        self.shape = sorted(shapes, key=lambda shape: shape[1] / shape[0])[len(shapes) // 2]
        self._thumbnails = [picture.mean(2, np.float32) for picture in self._pictures]
        brightest = max(self._brightest, default=0)
        self.bit_depth = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits) if brightest else 16

    def viewport(self, config: Config) -> Geometry:
        """Enough of a geometry to crop a frame and bring it to 8 bits."""
        draft = Geometry(
            size=(1, 1), tile=(1, 1), patch=1, roi=config.roi, bit_depth=config.bit_depth or self.bit_depth
        )
        try:
            viewport(self.shape, draft)
        except ImageError as error:
            raise UsageError(str(error)) from None
        return draft

    def geometry(self, config: Config, patch: int, locator: Locator | None = None) -> Geometry:
        """About `config.patches` patches at the aspect ratio of the images or the piece, or more for small defects."""
        if config.size and config.smallest_defect:
            raise UsageError("a smallest defect cannot change a fixed input size; set `size: null` with --config")
        draft = self.viewport(config).model_copy(update={"locator": locator})
        _, _, width, height = viewport(self.shape, draft)
        if locator and locator.aligned:
            finder = Finder(locator)
            width, height = (round(side * finder.step((width, height))) for side in finder.size)
        fixed = config.size or config.smallest_defect or config.roi or draft.aligned
        cuts = None if fixed else self._part(config.background)
        if cuts is not None:  # the background counts for less of the frame's width and height
            spans = np.cumsum(np.diff(cuts) * [config.background, 1, config.background], axis=1)
            width, height = spans[:, -1] * (width, height)
        most = config.patches // _MIN_SIDE
        rows = int(np.clip(round(math.sqrt(config.patches * height / width)), _MIN_SIDE, most))
        grid = tile = (max(_MIN_SIDE, round(config.patches / rows)), rows)
        if config.size:
            grid = tile = (round(config.size[0] / patch), round(config.size[1] / patch))
        else:
            shrink = (
                max(1, config.smallest_defect / _DEFECT_PIXELS)
                if config.smallest_defect
                else _MOST_SHRINK * config.zoom
            )
            grid = (max(grid[0], math.ceil(width / shrink / patch)), max(grid[1], math.ceil(height / shrink / patch)))
            tile = _tile(grid, config.patches)
        if math.prod(grid) > _MAX_PATCHES:
            raise UsageError(
                f"this needs {math.prod(grid)} patches a frame, and the limit is {_MAX_PATCHES}; "
                "set a region of interest or a larger smallest defect"
            )
        zoom = 1.0
        if not (config.size or config.smallest_defect):
            available = math.sqrt(width * height / math.prod(grid)) / patch  # source pixels for each of the input's
            zoom = round(patch * min(config.zoom, max(_LEAST_ZOOM, round(2 * available) / 2))) / patch
        patch = round(patch * zoom)
        sizes = {"size": (patch * grid[0], patch * grid[1]), "tile": (patch * tile[0], patch * tile[1])}
        smallest = _DEFECT_PIXELS * max(1, width / sizes["size"][0], height / sizes["size"][1])
        log.info("Defects under about %.0f pixels may go unseen; --smallest-defect sets another size", smallest)
        bit_depth, known_depth = draft.bit_depth, config.bit_depth or self._brightest
        if self._brightest and not config.bit_depth:
            log.info("The 16-bit images use %d bits; `bit_depth` sets another depth", bit_depth)
        light = self._light(draft) if config.level_light else None
        focus = None
        if cuts is not None:
            inner = np.rint(spans[:, :2] / spans[:, 2:] * np.array(sizes["size"])[:, None])
            focus = Focus(source=cuts[:, 1:3].ravel().tolist(), input=inner.ravel().tolist())
        return draft.model_copy(
            update=sizes
            | {
                "patch": patch,
                "zoom": zoom,
                "light": light,
                "focus": focus,
                "pixel_format": pixel_format(self._brightest, bit_depth if known_depth else None, self._pictures),
            }
        )

    def _light(self, geometry: Geometry) -> int:
        """The inputs' usual grey level, to a quarter of a stop, so that like products can share a family."""
        if geometry.locator and geometry.aligned:
            usual = template_picture(geometry.locator).mean()
        else:
            scales = [255 / (2**geometry.bit_depth - 1) if deep else 1 for deep in self._deep]
            usual = np.median([scale * small.mean() for scale, small in zip(scales, self._thumbnails, strict=True)])
        return round(2 ** (round(4 * math.log2(usual + 1)) / 4))

    def _part(self, background: float) -> np.ndarray | None:
        """(2, 4) cuts along x and y, from 0 to 1, around the part. None if it fills the frame."""
        gradients = [np.hypot(*np.gradient(cv2.GaussianBlur(small, (0, 0), 1))) for small in self._thumbnails]
        edges = cv2.blur(np.mean(gradients, axis=0), (3, 3))
        busy = edges >= _FAINT * np.quantile(edges, 0.98)
        if background == 1:
            return None
        inner = np.array([np.flatnonzero(busy.any(axis))[[0, -1]] + (0, 1) for axis in (0, 1)]) / _THUMBNAIL
        return np.c_[[0, 0], inner, [1, 1]] if np.diff(inner).prod() < _WORTHWHILE else None

    def ignored(self, mask: Path, geometry: Geometry) -> np.ndarray:
        """(H, W) bool at the input size. A pixel is ignored if any source pixel under it is."""
        pixels, (height, width) = read_mask(mask), self.shape
        if not math.isclose(pixels.shape[1] / pixels.shape[0], width / height, rel_tol=0.05):
            raise UsageError(f"{mask} is {pixels.shape[1]}×{pixels.shape[0]}, but the images are {width}×{height}")
        full = cv2.resize(pixels.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
        ignored = to_input_image(crop(full, geometry), geometry) > 0
        if ignored.all():
            raise UsageError(f"{mask} ignores everything; paint what to ignore white and the rest black")
        if not pixels.any():
            raise UsageError(f"{mask} ignores nothing; paint what to ignore white and the rest black")
        log.info("%s hides %.0f%% of the frame", mask, 100 * pixels.mean())
        return ignored


def _tile(grid: tuple[int, int], patches: int) -> tuple[int, int]:
    """The whole grid while it is small, and otherwise a tile of about `patches` that fits in it."""
    if math.prod(grid) <= 2 * patches:
        return grid
    side = max(2 * _MIN_SIDE, round(math.sqrt(patches)))
    return min(grid[0], side), min(grid[1], side)
