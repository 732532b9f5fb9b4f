"""Which pixels a mask marks, however it was made."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ncedge.datasets.annotations import read_outlines
from ncedge.errors import ImageError, NcedgeError, UsageError
from ncedge.imaging.decoding import decode_values, read_bytes
from ncedge.imaging.headers import read_header

_JPEG_NOISE = 24  # grey levels, around every edge
_GROUND = 0.75  # of the border
_LOOKS = 200  # pixels a side, to tell a mask from a photo


def read_mask(path: Path) -> np.ndarray:
    """(H, W) bool, true where something is painted. A file that could be meant in two ways is refused."""
    if path.suffix.lower() == ".json":
        return _outlined(path)
    try:
        data = read_bytes(path)
        pixels, kind = np.atleast_3d(decode_values(data)), read_header(data).kind
        painted = _painted(data) if kind in ("PNG", "TIFF", "WEBP") and pixels.dtype.kind == "u" else None
        if painted is not None and not painted.all():
            return _on_clear_layer(pixels, painted)
        return _on_ground(pixels, _JPEG_NOISE if kind == "JPEG" or data[12:16] == b"VP8 " else 0)
    except ImageError as error:
        raise NcedgeError(f"{path}: {error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def read_defect_mask(path: Path) -> np.ndarray:
    """As `read_mask`. A defect does not surround its part, so black marks on a white ground are the defect."""
    mask = read_mask(path)
    is_ground = mask.mean() > 0.5 and _border(mask).mean() > _GROUND and not mask.all()
    return ~mask if is_ground and path.suffix.lower() != ".json" else mask


def looks_like_mask(path: Path) -> bool:
    """Whether an image consists of a few flat colours, as no photo does."""
    try:
        return _is_flat(np.atleast_3d(decode_values(read_bytes(path))))
    except ImageError:
        return False


def _border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _outlined(path: Path) -> np.ndarray:
    """All that a LabelMe or COCO file marks, on any of its images."""
    if not (marked := [each for each in read_outlines(path) if each.shapes]):
        raise NcedgeError(f"{path} holds no shapes in LabelMe's or COCO's format")
    if len({each.size for each in marked}) > 1:
        raise NcedgeError(f"{path} marks images of different sizes; export one of them")
    return replace(marked[0], shapes=tuple(shape for each in marked for shape in each.shapes)).pixels()


def _is_flat(pixels: np.ndarray) -> bool:
    sample = pixels[:: 1 + pixels.shape[0] // _LOOKS, :: 1 + pixels.shape[1] // _LOOKS]
    counts = np.unique(sample.reshape(-1, pixels.shape[2]), axis=0, return_counts=True)[1]
    return bool(np.sort(counts)[-6:].sum() >= 0.9 * counts.sum())


def _painted(data: bytes) -> np.ndarray | None:
    """Where the image is not wholly transparent. None if it has no transparency."""
    try:
        image = Image.open(io.BytesIO(data))
        if not image.has_transparency_data:
            return None
        return np.asarray((ImageOps.exif_transpose(image) or image).convert("RGBA"))[..., 3] > 0
    except OSError:  # a kind of TIFF that only the decoder knows
        return None


def _unclear(why: str) -> UsageError:
    return UsageError(f"cannot tell what this mask marks, since {why}; paint the marks white and the rest black")


def _on_clear_layer(pixels: np.ndarray, painted: np.ndarray) -> np.ndarray:
    paint = pixels[painted].max(axis=1)
    if paint.size and (paint == 0).mean() > 0.2 and paint.max() > _JPEG_NOISE:
        raise _unclear("it has black, other paint and clear areas")
    if painted.mean() > 0.5 and not _is_flat(pixels * painted[..., None]):
        raise _unclear("it looks like a photo with parts erased")
    return painted


def _on_ground(pixels: np.ndarray, noise: int) -> np.ndarray:
    """Black is the ground. Without black, it is the colour that fills most of the border and of the image."""
    brightness = pixels.max(axis=2)
    darkest, ground = brightness.min(), np.sort(_border(pixels), axis=0)[sum(pixels.shape[:2])].astype(np.float32)
    neutral = np.ptp(ground) <= noise
    has_black = (brightness <= noise).mean() > 0.02 or (darkest == 0 and _is_flat(pixels) and not noise)
    if has_black:
        if not neutral:
            raise _unclear("a colour surrounds its black areas")
        if not noise and (brightness == 0).mean() < 0.5 and not _is_flat(pixels):
            raise _unclear("it looks like a photo")
        return brightness > (brightness.max() // 2 if noise else 0)
    distance = np.abs(pixels - ground).max(axis=2)
    white = ground.min() >= 255 - noise
    if distance.max() <= noise:
        if not neutral:
            raise _unclear("it is all one colour")
        return np.ones(brightness.shape, bool)
    if (distance <= noise).mean() < 0.5:
        raise _unclear("it has no plain ground, and a mask without one marks or ignores everything")
    marked = distance > (distance.max() / 2 if noise else 0)
    if not white and pixels[marked].mean() <= ground.mean():
        raise _unclear("its marks are darker than its ground")
    return marked
