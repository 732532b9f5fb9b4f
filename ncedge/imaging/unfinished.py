"""Noticing that a file of full length is not yet filled, in the formats that have no checksum to tell."""

import zlib
from collections.abc import Iterable

import numpy as np

from ncedge.imaging.headers import Header

UNFILLED = "the file is unfinished: it breaks off into zeros. If the picture ends in a black bar, save it as PNG"

_LEAST_ZEROS = 256  # bytes; fewer may come by chance
_LIT = 0.95  # of the pixels next to the zeros. A background that is really black fades into them.
_LOOKS = 64  # rows
_JPEG_END = 1024  # bytes


def _rows(data: bytes, header: Header) -> np.ndarray:
    assert header.raster
    start, length, row = header.raster
    return np.frombuffer(data, np.uint8, min(length, len(data) - start) // row * row, start).reshape(-1, row)


def is_unfilled(data: bytes, header: Header) -> bool:
    """Whether a writer has set the file's length, and not yet reached its end."""
    if not header.raster:
        return header.kind == "WEBP" and not any(data[-_LEAST_ZEROS:])
    rows = _rows(data, header)
    values, width = rows.ravel(), rows.shape[1]
    if values[-_LEAST_ZEROS:].any() or not (written := np.flatnonzero(rows.any(axis=1))).size:
        return False
    end = written[-1] * width + np.flatnonzero(rows[written[-1]])[-1] + 1
    zeros = values.size - end
    if zeros <= 2 * written[0] * width or 0 <= zeros - width < 8:  # bars on both sides, or a sensor's one dark line
        return False
    beside = values[max(0, end - width) : end][:zeros]  # a row before the first zeros
    return bool(np.maximum.reduceat(beside, np.arange(0, beside.size, 8)).astype(bool).mean() >= _LIT)


def end_marks(data: bytes, header: Header) -> frozenset[int]:
    """Checksums of a picture's ends. A sensor's noise makes them differ from those of every other picture."""
    if header.kind == "JPEG" and data.endswith(b"\xff\xd9"):
        return _first_varied([np.frombuffer(data[-_JPEG_END:], np.uint8)], 64)
    if not header.raster:
        return frozenset()
    rows = _rows(data, header)
    step = 1 + len(rows) // _LOOKS
    return _first_varied(rows[::step], 4) | _first_varied(rows[::-step], 4)


def _first_varied(blocks: Iterable[np.ndarray], values: int) -> frozenset[int]:
    """What is clipped to one colour is the same in every picture."""
    block = next((block for block in blocks if np.count_nonzero(np.bincount(block)) > values), None)
    return frozenset(() if block is None else [zlib.crc32(block.tobytes())])
