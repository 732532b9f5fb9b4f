"""Pictures of an assembled part: a brushed plate with four screws, two nuts and a chip."""

import cv2
import numpy as np
from numpy.random import Generator

SIZE = (512, 384)
DEFECTS = ("scratch", "stain", "missing_screw", "extra_nut", "swapped_part")
EXAMPLES = {"screw": (72, 62, 56, 56), "nut": (178, 246, 56, 56)}  # boxes in an unmoved picture

_SCREWS = ((100, 90), (412, 90), (100, 294), (412, 294))
_NUTS = ((206, 274), (306, 274))
_SPARE_PLACES = ((108, 192), (404, 192))


def draw_part(rng: Generator, defect: str | None = None, move: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """A BGR picture, and its (H, W) uint8 defect mask."""
    picture, mask = _plate(rng), np.zeros(SIZE[::-1], np.uint8)
    screws, nuts = list(_SCREWS), list(_NUTS)
    if defect in ("missing_screw", "swapped_part"):
        cv2.circle(mask, place := screws.pop(rng.integers(len(screws))), 26, (255,), -1)
        nuts += [place] * (defect == "swapped_part")
    if defect == "extra_nut":
        nuts.append(_SPARE_PLACES[rng.integers(len(_SPARE_PLACES))])
        cv2.circle(mask, nuts[-1], 26, (255,), -1)
    for place in _SCREWS:
        cv2.circle(picture, place, 8, (35, 35, 38), -1, cv2.LINE_AA)
    for place in screws:
        _screw(picture, place, rng.uniform(0, np.pi))
    for place in nuts:
        _nut(picture, place, rng.uniform(0, np.pi))
    if defect == "scratch":
        _scratch(picture, mask, rng)
    if defect == "stain":
        _stain(picture, mask, rng)
    return _photograph(picture, mask, rng, move)


def _plate(rng: Generator) -> np.ndarray:
    width, height = SIZE
    picture: np.ndarray = np.full((height, width, 3), (48, 52, 46), np.uint8)
    outline = np.zeros((height, width), np.uint8)
    cv2.rectangle(outline, (72, 64), (width - 72, height - 64), (255,), -1)
    cv2.rectangle(outline, (72, 64), (width - 72, height - 64), (255,), 44, cv2.LINE_AA)
    grain = cv2.blur(rng.normal(0, 22, (height, width)), (41, 1)) + np.linspace(10, -10, width)
    metal = np.clip(np.array([182, 178, 172]) + grain[..., None], 0, 255).astype(np.uint8)
    alpha = outline.astype(np.float32) / 255
    picture = cv2.blendLinear(metal, picture, alpha, 1 - alpha)
    for x in range(212, 304, 14):
        cv2.rectangle(picture, (x, 82), (x + 5, 150), (115, 115, 120), -1)
    cv2.rectangle(picture, (202, 92), (310, 140), (38, 34, 32), -1)
    cv2.putText(picture, "NC-07", (222, 123), cv2.FONT_HERSHEY_SIMPLEX, 0.65, (205, 205, 205), 1, cv2.LINE_AA)
    return picture


def _ring(place: tuple[int, int], radius: float, angle: float, corners: int) -> np.ndarray:
    angles = angle + 2 * np.pi * np.arange(corners) / corners
    return np.rint(place + radius * np.c_[np.cos(angles), np.sin(angles)]).astype(np.int32)


def _screw(picture: np.ndarray, place: tuple[int, int], angle: float) -> None:
    cv2.circle(picture, (place[0] + 2, place[1] + 3), 23, (105, 103, 100), -1, cv2.LINE_AA)
    for radius in range(22, 2, -2):
        shade = 190 - 5 * radius
        cv2.circle(picture, place, radius, (shade + 25, shade + 5, shade - 10), -1, cv2.LINE_AA)
    for tip in _ring(place, 12, angle, 4).tolist():
        cv2.line(picture, place, tip, (30, 26, 24), 4, cv2.LINE_AA)


def _nut(picture: np.ndarray, place: tuple[int, int], angle: float) -> None:
    cv2.fillConvexPoly(picture, _ring((place[0] + 2, place[1] + 3), 26, angle, 6), (105, 103, 100), cv2.LINE_AA)
    cv2.fillConvexPoly(picture, _ring(place, 25, angle, 6), (45, 135, 175), cv2.LINE_AA)
    for radius, colour in ((19, (70, 172, 212)), (11, (30, 70, 95)), (8, (120, 120, 125))):
        cv2.circle(picture, place, radius, colour, -1, cv2.LINE_AA)


def _scratch(picture: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    start = rng.uniform((150, 170), (290, 200))
    points = (start + np.cumsum(rng.normal((11, 4), 2.5, (7, 2)), axis=0)).astype(np.int32)
    cv2.polylines(picture, [points + 1], False, (235, 235, 235), 2, cv2.LINE_AA)
    cv2.polylines(picture, [points], False, (85, 82, 80), 1, cv2.LINE_AA)
    cv2.polylines(mask, [points], False, (255,), 5)


def _stain(picture: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    centre = rng.uniform((150, 180), (360, 215))
    for drop in rng.normal(centre, 5, (5, 2)).astype(int).tolist():
        cv2.circle(mask, drop, int(rng.integers(4, 9)), (255,), -1)
    alpha = 0.6 * cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 1.5)
    picture[:] = cv2.blendLinear(np.full_like(picture, (35, 65, 105)), picture, alpha, 1 - alpha)


def _photograph(picture: np.ndarray, mask: np.ndarray, rng: Generator, move: bool) -> tuple[np.ndarray, np.ndarray]:
    """As a camera would see it: never twice in the same place or the same light."""
    pose: np.ndarray = cv2.getRotationMatrix2D((SIZE[0] / 2, SIZE[1] / 2), move * rng.uniform(-3, 3), 1)
    pose[:, 2] += move * rng.uniform(-10, 10, 2)
    picture = cv2.GaussianBlur(cv2.warpAffine(picture, pose, SIZE, borderMode=cv2.BORDER_REPLICATE), (0, 0), 0.6)
    exposed = picture * rng.uniform(0.93, 1.07) + rng.normal(0, 2, picture.shape)
    return np.clip(exposed, 0, 255).astype(np.uint8), cv2.warpAffine(mask, pose, SIZE, flags=cv2.INTER_NEAREST)
