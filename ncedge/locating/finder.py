"""The finder: from a frame to its pieces, and from a piece to the picture that the graph judges."""

import base64
import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import cv2
import numpy as np

from ncedge.formats.locator import Locator
from ncedge.locating.ground import Box, clutter
from ncedge.locating.matching import Matcher, grown
from ncedge.locating.poses import Pose, Size, bounds, cut_out, put_back, shrunk, wrapped
from ncedge.locating.ranges import is_usual_angle, least_confidence, most_clutter
from ncedge.resizing import resize

_UNFOUND = 0.75  # of a piece may be in the frame before it is found
MARGIN = 9  # pixels of a template around its outline, which are judged with the piece
MOST_PIECES = 200
_FADE = 3  # pixels, over which the ground beyond the margin turns plain
_DOUBTFUL, _CLEARER = 0.8, 1.15  # times a good piece's low confidence, and times the first match's
_SIZES = (1, 0.7, 1.4)  # at which a part is looked for, if it is not clearly there as usual


@dataclass(frozen=True)
class Found:
    pose: Pose  # of the template, in the frame's pixels
    angle: float  # degrees from the example
    box: Box
    outside: float  # the share of it that lies beyond the frame
    covered: float  # the share of it that another piece covers too


@dataclass(frozen=True)
class Scene:
    size: Size  # of the frame
    pieces: tuple[Found, ...]  # in reading order; at least the best match, however poor
    clutter: float  # how far the oddest spot between them is from the ground's colours, in grey levels
    foreign: tuple[Box, ...]  # the spots that are further from them than good frames allow


class Finder:
    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self._matcher, self.outline, self._kept = _unpacked(locator.template)
        self.size, self.is_round = self._matcher.size, self._matcher.is_round

    def step(self, size: Size) -> float:
        """Pixels of a frame of this size for each of the template's."""
        return self.locator.step * (math.hypot(*size) / self.locator.diagonal if self.locator.diagonal else 1)

    def scene(self, pixels: np.ndarray) -> Scene:
        """Of a grey, BGR or BGRA frame of 8 bits."""
        step = self.step(size := pixels.shape[1::-1])
        small = shrunk(pixels, step)
        poses = sorted(self.poses(small), key=lambda pose: (round(pose.y / min(self.size)), pose.x))
        outlines = [put_back(self.outline, pose.matrix(self.size), small.shape[1::-1]) for pose in poses]
        layers = np.zeros(small.shape[:2], np.float32)
        for place, outline in outlines:
            layers[place] += outline
        pieces = []
        for pose, (place, outline) in zip(poses, outlines, strict=True):
            whole, matrix = float(self.outline.sum()) * pose.scale**2, step * pose.matrix(self.size)
            box = bounds(matrix, (MARGIN, MARGIN, self.size[0] - 2 * MARGIN, self.size[1] - 2 * MARGIN), size)
            shares = max(0, 1 - outline.sum() / whole), (outline * (layers[place] - outline)).sum() / whole
            pieces.append(Found(pose.zoomed(step), wrapped(pose.angle - self.locator.tilt), box, *map(float, shares)))
        ground = self.locator.ground if self.locator.aligned else ()  # otherwise the graph sees the ground too
        most = most_clutter(self.locator)
        least = least_confidence(self.locator) if self.locator.several else -math.inf
        bare = self.bare(small, [pose for pose in poses if pose.confidence >= least])  # a poor match hides nothing
        distance, spots = clutter(small, bare, ground, most) if ground else (0, [])
        return Scene(size, tuple(pieces), distance, tuple(bounds(step * np.eye(2, 3), spot, size) for spot in spots))

    def poses(self, small: np.ndarray) -> list[Pose]:
        """In a frame that is at the template's scale."""
        locator, least = self.locator, least_confidence(self.locator)
        find = partial(self._matcher.find, least=least, usual=lambda turn: is_usual_angle(locator, turn - locator.tilt))
        if locator.several:
            return find(small, most=MOST_PIECES, anyhow=True)
        (pose,) = find(small, most=1, anyhow=False)
        sizes = _SIZES * (pose.confidence < _DOUBTFUL * locator.seen.confidence) if locator.seen else ()
        for size in (1,) if not (locator.seen or locator.free) else sizes:
            (other,) = find(shrunk(small, size), most=1, anyhow=True)
            if other.confidence > _CLEARER * pose.confidence:
                pose = replace(other.zoomed(size), scale=other.scale * size)
        return [pose]

    def bare(self, small: np.ndarray, poses: list[Pose]) -> np.ndarray:
        """(H, W) bool: where a frame at the template's scale shows the ground, and no piece or its margin."""
        bare = np.ones(small.shape[:2], bool)
        for axis in self.locator.open_axes:  # too little of a piece may show there for it to be found
            lengthwise = bare if axis else bare.T
            depth = max(1, min(round(_UNFOUND * max(self.size)), len(lengthwise) // 3))
            lengthwise[:depth] = lengthwise[-depth:] = False
        for pose in poses:
            place, kept = put_back(self._kept, replace(pose, scale=1).matrix(self.size), small.shape[1::-1])
            bare[place] &= kept < 0.5
        return bare

    def window(self, pose: Pose, frame: Size, size: Size) -> np.ndarray:
        """(2, 3), from a piece's picture of `size` to its frame. A piece of the wrong size stays so."""
        matrix = replace(pose, scale=self.step(frame)).matrix(self.size)
        return matrix * (*np.divide(self.size, size), 1)

    def border(self, pose: Pose, frame: Size) -> np.ndarray:
        """(N, 2) points around what is judged with a piece, in its frame."""
        points = cv2.convexHull(cv2.findNonZero((self._kept > 0.5).view(np.uint8)))
        return cv2.transform(points + 0.5, self.window(pose, frame, self.size))[:, 0]

    def cut(self, pixels: np.ndarray, scene: Scene, piece: Found, size: Size) -> np.ndarray:
        """A piece upright, from the frame's own pixels. Other pieces and what is beyond margin or frame turn plain."""
        matrix = self.window(piece.pose, scene.size, size)
        picture, kept = resampled(pixels, matrix, size), self._kept.copy()
        own = np.vstack([self.window(piece.pose, scene.size, self.size), (0, 0, 1)])
        places = cv2.transform(np.indices(self.size, np.float32).T + 0.5, own[:2])
        in_frame = cv2.blur(np.asarray(((places > 0) & (places < scene.size)).all(2), np.float32), (_FADE, _FADE))
        kept *= np.maximum(in_frame, self.outline)  # the frame's edge, drawn out, would look like scratches
        for other in (each.pose for each in scene.pieces if each is not piece):
            if math.dist((other.x, other.y), (piece.pose.x, piece.pose.y)) < self.step(scene.size) * max(self.size):
                to_other = cv2.invertAffineTransform(self.window(other, scene.size, self.size)) @ own
                theirs = cut_out(self.outline, to_other, self.size, cv2.BORDER_CONSTANT) > 0.5
                hidden = grown(theirs, 2) & ~grown(self.outline > 0.5, 1)
                kept *= 1 - cv2.blur(hidden.astype(np.float32), (2, 2))
        rim = cv2.resize(picture, self.size, interpolation=cv2.INTER_NEAREST)[(kept > 0.1) & (self._kept < 0.9)]
        plain = cv2.resize(np.median(rim, axis=0)[None, None].astype(np.uint8), size) if len(rim) else picture
        return cv2.blendLinear(picture, plain, kept := cv2.resize(kept, size), 1 - kept)


def resampled(pixels: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Like `cut_out`, but it skips no pixel of a large piece."""
    left, top, width, height = bounds(matrix, (-1, -1, size[0] + 2, size[1] + 2), pixels.shape[1::-1])
    halvings = max(0, math.ceil(math.log2(math.sqrt(abs(np.linalg.det(matrix[:, :2]))) / 1.5)))
    smaller = [math.ceil(side / 2**halvings) for side in (width, height)]
    around = resize(pixels[top : top + height, left : left + width], (smaller[0], smaller[1]))
    return cut_out(around, (matrix - [[0, 0, left], [0, 0, top]]) * np.divide(smaller, (width, height))[:, None], size)


def packed(picture: np.ndarray, outline: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".png", np.dstack([picture, 255 * outline.view(np.uint8)]))[1].data).decode()


def template_picture(locator: Locator) -> np.ndarray:
    return _decoded(locator.template)[..., :3].copy()


def _decoded(template: str) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(base64.b64decode(template), np.uint8), cv2.IMREAD_UNCHANGED))


@lru_cache(64)
def _unpacked(template: str) -> tuple[Matcher, np.ndarray, np.ndarray]:
    """Also the outline, and how much of each pixel is judged with the piece."""
    pixels = _decoded(template)
    outline = pixels[..., 3] > 0
    hull = cv2.convexHull(cv2.findNonZero(pixels[..., 3]))  # a dark side of the part may be missing from its outline
    beyond = cv2.distanceTransform(cv2.fillConvexPoly(np.ones(outline.shape, np.uint8), hull, (0,)), cv2.DIST_L2, 5)
    kept = ((MARGIN - beyond) / _FADE).clip(0, 1)
    return Matcher(pixels[..., :3], outline), outline.astype(np.float32), kept
