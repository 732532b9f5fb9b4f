"""The report's pictures. Any image can become a mistake as the limit moves, so all of them share one budget."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ncedge.datasets.layouts import Sample
from ncedge.errors import ImageError
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.decoding import decode_image, encode_image, read_image
from ncedge.progress import progress

HEAT_RANGE = (1 / 8, 8)  # the scores of black and white in a heatmap, on a logarithmic scale
_BUDGET = 21_000_000  # characters for all pictures
_LONGEST, _LONGEST_HEAT, _SHORTEST = 1600, 512, 64  # pixels
_PIXELS_PER_CHARACTER = 16  # a hopeful first guess

Picture = dict[
    str, Any
]  # `photo`, `heat` and `mask` for the page to lay over each other, `size`, and the heat's `peak`


@dataclass(frozen=True)
class Subject:
    sample: Sample
    heat: bytes | None
    weight: float  # its claim on the budget


def pack_heat(anomaly: AnomalyMap) -> bytes:
    """A heatmap as a small grey file. The page colours it for the limit in force."""
    scores = anomaly.in_source(_size_within(anomaly.source_shape, _LONGEST_HEAT))
    grey = np.interp(np.log(np.maximum(scores, HEAT_RANGE[0])), np.log(HEAT_RANGE), (0, 255))
    return encode_image(grey.round().astype(np.uint8), ".png")


def draw_pictures(subjects: Sequence[Subject]) -> list[Picture | None]:
    """None for an image that cannot be read, or for which there is no room."""
    pictures: list[Picture | None] = [None] * len(subjects)
    budget, weights = _BUDGET, sum(subject.weight for subject in subjects)
    # The lightest come first, so that what they leave goes to those that matter.
    for index in progress(sorted(range(len(subjects)), key=lambda index: subjects[index].weight), "Drawing"):
        subject = subjects[index]
        pictures[index] = _largest_within(subject, budget * subject.weight / weights)
        budget, weights = budget - len(json.dumps(pictures[index])), weights - subject.weight
    return pictures


def _largest_within(subject: Subject, allowance: float) -> Picture | None:
    try:
        pixels = read_image(subject.sample.path)
    except ImageError:
        return None
    mask = subject.sample.mask(pixels.shape) if subject.heat and subject.sample.masks else None
    heat = decode_image(subject.heat) if subject.heat else None
    if pixels.dtype != np.uint8:
        pixels = cv2.convertScaleAbs(pixels, alpha=255 / max(1, float(pixels.max())))
    longest = min(_LONGEST, max(_SHORTEST, *pixels.shape[:2]), math.sqrt(_PIXELS_PER_CHARACTER * max(0, allowance)))
    while longest >= _SHORTEST:
        size = _size_within(pixels.shape, longest)
        small_heat = None if heat is None else _resized(heat, _size_within(heat.shape, longest))
        picture = {
            "size": size,
            "photo": _webp(_resized(pixels, size)),
            "heat": None if small_heat is None else _webp(small_heat),
            "peak": None if small_heat is None else int(small_heat.max()),
            "mask": None if mask is None else _outline(mask, size),
        }
        if (length := len(json.dumps(picture))) <= allowance:
            return picture
        longest *= 0.92 * math.sqrt(allowance / length)
    return None


def _size_within(shape: tuple[int, ...], longest: float) -> tuple[int, int]:
    scale = min(1, longest / max(shape[:2]))
    return max(1, round(scale * shape[1])), max(1, round(scale * shape[0]))


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _webp(pixels: np.ndarray) -> str:
    quality = 80 if max(pixels.shape[:2]) > 400 else 60  # a small picture gains more from pixels than from fidelity
    data = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, quality])[1].tobytes()
    return f"data:image/webp;base64,{base64.b64encode(data).decode()}"


def _outline(mask: np.ndarray, size: tuple[int, int]) -> str:
    """An SVG path just around the marked pixels, so that it does not hide a thin defect."""
    small = _resized(mask.astype(np.float32), size) > 0
    contours, _ = cv2.findContours(
        cv2.dilate(small.astype(np.uint8), np.ones((3, 3))), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    corners = (cv2.approxPolyDP(contour, 0.7, closed=True).ravel() for contour in contours)
    return "".join(f"M{' '.join(map(str, each))}Z" for each in corners)
