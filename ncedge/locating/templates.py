"""Learning a locator from some good images: what a piece looks like, and whether it is worth aligning."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ncedge.formats.locator import Locator
from ncedge.locating.faults import CUT, RARE, admitting
from ncedge.locating.finder import MARGIN, Finder, Scene, packed
from ncedge.locating.ground import Box, learn_ground
from ncedge.locating.matching import SIDE, grown
from ncedge.locating.poses import Pose, Size, cut_out, shrunk
from ncedge.locating.presence import learn_presence, part_mask
from ncedge.locating.probe import probed

_ROUNDS = 2  # of finding the pieces, and taking their mean as the template
_CLEAR, _FAIR = 0.7, 0.5  # of the usual confidence; a fair match has a share in the template
_RELIABLE = 0.9  # of the images must match clearly, or nothing is looked for
_FILLS = 0.15  # of the part; with more beyond the frame, it is a surface and no part
_TURNS, _MOVES = 20, 0.3  # degrees, and shares of the part's size, from which on it is aligned
_SAVING = 0.85  # of an upright box's area; a tilted box must be smaller than this


@dataclass(frozen=True)
class Example:
    pixels: np.ndarray
    mask: np.ndarray  # (H, W) bool at any size, over the whole image: about where the piece is


def marked(pixels: np.ndarray, box: Box) -> Example:
    mask, (x, y, width, height) = np.zeros(pixels.shape[:2], bool), box
    mask[y : y + height, x : x + width] = True
    return Example(pixels, mask)


def typical(pictures: np.ndarray) -> tuple[int, np.ndarray] | None:
    """Which of some small RGB pictures shows the part at its median size, and its mask. None without a plain ground."""
    if not (presence := learn_presence(pictures)):
        return None
    masks = [part_mask(picture, presence) for picture in pictures]
    index = int(np.argsort([mask.sum() for mask in masks])[len(masks) // 2])
    return index, masks[index]


def middle(pictures: np.ndarray) -> tuple[int, np.ndarray]:
    """Likewise without one: the picture that is most like all, and its middle."""
    distances = np.abs(pictures - np.median(pictures, axis=0)).mean((1, 2, 3))
    return int(distances.argmin()), np.pad(np.ones((4, 4), bool), 1)


def learn_locator(example: Example, frames: Iterable[np.ndarray], several: bool, free: bool) -> tuple[Locator, bool]:
    """From an example and some `frames`. Also returns whether nearly all of them showed the piece clearly."""
    locator = _first_locator(example, several, free)
    smalls = [shrunk(pixels, Finder(locator).step(pixels.shape[1::-1])) for pixels in frames]
    refined = _refined(locator, smalls)
    turns = not Finder(refined).is_round and _spans(_scenes(refined, smalls))[2] > _TURNS
    if turns and not free:  # again with no angle preferred, which could take a screw's head for its tip
        refined = _refined(locator.model_copy(update={"free": True}), smalls)
    scenes = _scenes(refined, smalls)
    finder = Finder(refined := refined.model_copy(update={"open_axes": _open_axes(scenes) if several else ()}))
    bare = [small[finder.bare(small, [each.pose for each in scene.pieces])] for small, scene in scenes]
    aligned = bool(several or free or turns or max(_spans(scenes)[:2]) > _MOVES * SIDE)
    locator = refined.model_copy(update={"ground": learn_ground(bare), "aligned": aligned, "probe": probed(refined)})
    locator = admitting(locator, [scene for _, scene in _scenes(locator, smalls)])
    if not locator.seen:
        return locator.model_copy(update={"free": free}), False
    seen = locator.seen.model_copy(update={"angle": (-180, 180)} if finder.is_round else {})
    clear = len(scenes) >= _RELIABLE * len(smalls) and seen.outside < _FILLS
    return locator.model_copy(update={"free": free, "seen": seen}), clear


def _scenes(locator: Locator, smalls: Sequence[np.ndarray], clear: float = _CLEAR) -> list[tuple[np.ndarray, Scene]]:
    """The frames, at the template's scale, that show a piece clearly. Each comes with its clear pieces."""
    scenes = [*map(Finder(locator.model_copy(update={"step": 1, "diagonal": None})).scene, smalls)]
    best = np.median([max(each.pose.confidence for each in scene.pieces) for scene in scenes])
    least = min(best, clear * best)
    kept = [tuple(each for each in scene.pieces if each.pose.confidence >= least) for scene in scenes]
    return [(small, replace(scene, pieces=own)) for small, scene, own in zip(smalls, scenes, kept, strict=True) if own]


def _open_axes(scenes: Sequence[tuple[np.ndarray, Scene]]) -> tuple[int, ...]:
    """Those at whose ends pieces are cut off. What shows of them must not be learned as ground."""
    frames = Counter[int]()
    for _, scene in scenes:
        places = [(each.pose.x, each.pose.y) for each in scene.pieces if each.outside > CUT]
        frames.update({int(np.minimum(place, np.subtract(scene.size, place)).argmin()) for place in places})
    return tuple(axis for axis in (0, 1) if frames[axis] > RARE * len(scenes))


def _spans(scenes: Sequence[tuple[np.ndarray, Scene]]) -> np.ndarray:
    """How widely most pieces differ in x, y and angle."""
    poses = [(each.pose.x, each.pose.y, each.angle) for _, scene in scenes for each in scene.pieces]
    return np.ptp(np.quantile(poses, (0.1, 0.9), axis=0), axis=0)


def _refined(locator: Locator, smalls: Sequence[np.ndarray]) -> Locator:
    for _ in range(_ROUNDS):
        found = [(small, each.pose) for small, scene in _scenes(locator, smalls, _FAIR) for each in scene.pieces]
        locator = _averaged(locator, found)
    return locator


def _first_locator(example: Example, several: bool, free: bool) -> Locator:
    size, mask = example.pixels.shape[1::-1], example.mask
    step = math.sqrt(mask.mean() * math.prod(size)) / SIDE
    for _ in range(2):  # the second time at the scale that the outline calls for
        small = shrunk(example.pixels, scale := step)
        hint = cv2.resize(mask.view(np.uint8), small.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
        pose, window = _around(outline := _outline(small, hint))
        step *= math.sqrt(math.prod(side - 2 * MARGIN for side in window)) / SIDE
    return Locator(
        template=_template(small, outline, pose, window),
        tilt=pose.angle,
        step=scale,
        diagonal=None if several else math.hypot(*size),
        ground=(),
        several=several,
        aligned=False,
        free=free,
    )


def _averaged(locator: Locator, found: Sequence[tuple[np.ndarray, Pose]]) -> Locator:
    """With the mean of some pieces as its template. What differs between them, and their neighbours, fade out."""
    size = tuple(side + 2 * MARGIN for side in Finder(locator).size)
    usual = float(np.median([pose.scale for _, pose in found]))
    windows = (cut_out(small, replace(pose, scale=pose.scale / usual).matrix(size), size) for small, pose in found)
    mean = np.rint(sum(window.astype(np.float32) for window in windows) / len(found)).astype(np.uint8)
    hint = grown(np.pad(Finder(locator).outline > 0.5, MARGIN), MARGIN / 2)
    pose, window = _around(outline := _outline(mean, hint))
    template = _template(mean, outline, pose, window)
    return locator.model_copy(update={"template": template, "tilt": locator.tilt + pose.angle})


def _outline(picture: np.ndarray, hint: np.ndarray) -> np.ndarray:
    """(H, W) bool: what stands out from its surroundings within a hint, with its holes. Failing that, the hint."""
    near = grown(hint, MARGIN)
    if not (around := picture[near & ~hint]).size:
        return hint
    distance = np.linalg.norm(cv2.GaussianBlur(picture, (3, 3), 0) - np.median(around, axis=0), axis=2)
    roots = np.rint(12 * np.sqrt(distance)).astype(np.uint8)  # so that a highlight does not hide a dark part
    stands_out = (hint & (roots > cv2.threshold(roots[near], 0, 1, cv2.THRESH_OTSU)[0])).view(np.uint8)
    closed = cv2.morphologyEx(stands_out, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    contours = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    largest = sorted(contours, key=cv2.contourArea)[-1:]
    outline = cv2.drawContours(np.zeros_like(closed), largest, -1, (1,), -1)
    spans = np.array([cv2.boundingRect(each)[2:] for each in (outline, hint.view(np.uint8))])
    return outline > 0 if (spans[0] > 0.6 * spans[1]).all() else hint


def _around(outline: np.ndarray) -> tuple[Pose, Size]:
    """The smallest window that holds an outline and its margin. It is tilted only if that saves room."""
    points = cv2.findNonZero(outline.view(np.uint8))
    (x, y), (width, height), angle = cv2.minAreaRect(points)
    left, top, *sides = cv2.boundingRect(points)
    if (width + 1) * (height + 1) > _SAVING * math.prod(sides):
        return Pose(left + sides[0] / 2, top + sides[1] / 2), tuple(side + 2 * MARGIN for side in sides)
    if (quarters := round(angle / 90)) % 2:
        width, height = height, width
    return Pose(x + 0.5, y + 0.5, 90 * quarters - angle), tuple(
        round(each) + 1 + 2 * MARGIN for each in (width, height)
    )


def _template(picture: np.ndarray, outline: np.ndarray, pose: Pose, size: Size) -> str:
    matrix = pose.matrix(size)
    return packed(
        cut_out(picture, matrix, size), cut_out(outline.astype(np.float32), matrix, size, cv2.BORDER_CONSTANT) > 0.5
    )
