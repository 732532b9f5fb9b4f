"""Turning image files into pixels, and back."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import tifffile

from ncedge.errors import ImageError
from ncedge.formats.storage import write_whole
from ncedge.imaging.headers import DAMAGED, MAX_PIXELS, TOO_LARGE, Header, read_header
from ncedge.imaging.unfinished import UNFILLED, is_unfilled

MAX_FILE_BYTES = 1 << 30
LARGE_BYTES = 64 << 20  # of pixels; beyond this they are not kept while an image waits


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
    kind = read_header(data).kind.lower()
    return ".jpg" if kind == "jpeg" else f".{kind}"


class _Room:
    """Lets threads hold only so many pixels between them."""

    def __init__(self, pixels: int) -> None:
        self._free, self._changed = pixels, threading.Condition()

    @contextmanager
    def taking(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


_room = _Room(MAX_PIXELS * 5 // 4)  # so that the largest image does not hold up a camera's frames


@contextmanager
def decoded(data: bytes) -> Iterator[np.ndarray]:
    """As `decode_image`. Other threads' large images wait until the block ends, so keep nothing large beyond it."""
    header = read_header(data)  # OpenCV tells neither an image's size before decoding it, nor why it fails
    with _room.taking(header.size[0] * header.size[1]):
        pixels = _decode(data, header)
        if pixels.dtype not in (np.uint8, np.uint16):
            raise ImageError(
                f"unsupported format: {pixels.dtype} pixels have no fixed white; use unsigned 8 or 16 bits"
            )
        if is_unfilled(data, header):
            raise ImageError(UNFILLED)
        yield pixels
        del pixels


def decode_image(data: bytes) -> np.ndarray:
    """Grey (H, W) or BGR (H, W, 3) pixels, uint8 or uint16, with EXIF rotation applied."""
    with decoded(data) as pixels:
        return pixels


def decode_values(data: bytes) -> np.ndarray:
    """As `decode_image`, but for a mask, which may be of any number type and end in black."""
    return _decode(data, read_header(data))


def _decode(data: bytes, header: Header) -> np.ndarray:
    if header.planes:
        return _upright(_decode_planes(data, header.page), header.orientation)
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_IGNORE_ORIENTATION if header.orientation else 0)
    try:
        _, pages = cv2.imdecodemulti(np.frombuffer(data, np.uint8), flags, None, (header.page, header.page + 1))
    except cv2.error:
        pages = ()
    if not pages:
        raise ImageError(header.failure)
    return _upright(pages[0], header.orientation)


def _decode_planes(data: bytes, page: int) -> np.ndarray:
    try:
        return np.dstack(list(tifffile.imread(io.BytesIO(data), key=page)[2::-1]))
    except Exception as error:  # each codec has an error of its own
        raise ImageError(DAMAGED) from error


def _upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    turned = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    down, across = (-1 if orientation in mirrored else 1 for mirrored in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(turned[::down, ::across])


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
        raise ImageError(TOO_LARGE)


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    return cv2.imencode(suffix, pixels)[1].tobytes()


def write_image(path: Path, pixels: np.ndarray) -> None:
    write_whole(path, encode_image(pixels, path.suffix))
