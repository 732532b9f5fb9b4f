"""Turning image files into pixels, and back."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ncedge.errors import ImageError, NcedgeError
from ncedge.formats.storage import write_whole

MAX_PIXELS = 100_000_000
MAX_FILE_BYTES = 1 << 30
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_TOO_LARGE = f"the image has more than {MAX_PIXELS // 1_000_000} megapixels"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ImageError("the file is larger than 1 GiB")
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read the file: {error.strerror}") from None


def read_image(path: Path) -> np.ndarray:
    return decode_image(read_bytes(path))


def suffix_of(data: bytes) -> str:
    """The file suffix that fits an image's bytes."""
    kind = str(Image.open(io.BytesIO(data), formats=_FORMATS).format).lower()
    return ".jpg" if kind in ("jpeg", "mpo") else f".{kind}"


def decode_image(data: bytes) -> np.ndarray:
    """Grey (H, W) or BGR (H, W, 3) pixels at the file's bit depth, with EXIF rotation applied."""
    if not data:
        raise ImageError("the file is empty")
    try:  # OpenCV cannot tell an image's size before it has decoded all of it
        width, height = Image.open(io.BytesIO(data), formats=_FORMATS).size
    except Image.DecompressionBombError:
        raise ImageError(_TOO_LARGE) from None
    except Exception:
        raise ImageError(f"the file is damaged or not an image ({', '.join(_FORMATS)})") from None
    if width * height > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ImageError("the file is truncated or damaged")
    return pixels


def check_pixels(pixels: np.ndarray) -> None:
    """Refuse what no camera frame from OpenCV looks like."""
    channels = pixels.shape[2:] or (1,)
    shaped = pixels.ndim >= 2 and pixels.size and channels in ((1,), (3,), (4,))
    if pixels.dtype not in (np.uint8, np.uint16) or not shaped:
        raise ImageError(
            "expected uint8 or uint16 pixels of shape (H, W), (H, W, 3) in BGR order or (H, W, 4); "
            f"got {pixels.dtype} of shape {pixels.shape}"
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)


def read_mask(path: Path) -> np.ndarray:
    """(H, W) bool, true where the file is not black."""
    try:
        pixels = np.atleast_3d(read_image(path)).max(axis=2)
    except ImageError as error:
        raise NcedgeError(f"{path}: {error}") from None
    # JPEG leaves faint noise around every edge.
    return pixels > (pixels.max() // 2 if path.suffix.lower() in (".jpg", ".jpeg") else 0)


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    return cv2.imencode(suffix, pixels)[1].tobytes()


def write_image(path: Path, pixels: np.ndarray) -> None:
    write_whole(path, encode_image(pixels, path.suffix))
