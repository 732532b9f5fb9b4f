"""Matching a template at any place and angle.

A coarse search correlates the directions of edges, which neither the light nor clutter changes. Gauss-Newton steps on
the grey levels then refine each candidate's place, angle and scale.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from ncedge.locating.poses import Pose, cut_out, put_back

SIDE = 72  # pixels of a template, as the geometric mean of its part's width and height
_COARSE = 3  # times smaller
_BLURS = (3.0, 1.2)  # pixels, for the first steps and the last
_STEPS = 6  # at each blur
_RIM = 4  # pixels around the outline that belong to its edge
_FAINT = 0.3  # of the template's strong edges; a weaker edge counts for less than half
_TRIED, _RIVAL = 4, 0.6  # angles at one place, and their least share of the best; a part may be nearly symmetric
_ROUND, _ROUND_TURN = 0.7, 40  # a part has no angle if it matches itself so well, turned by so many degrees
_UNUSUAL = 0.85  # what a match counts for at an angle that good parts do not have


class Matcher:
    def __init__(self, picture: np.ndarray, outline: np.ndarray) -> None:
        """`picture` is (H, W, 3) uint8 with the part upright at its centre, and `outline` is (H, W) bool."""
        self.size, self._outline = picture.shape[1::-1], outline.astype(np.float32)
        near = grown(outline, _RIM)
        self._tint = np.linalg.eigh(np.cov(picture[near].T) + 1e-3).eigenvectors[:, -1:].T  # shows the part best
        grey = self._grey(picture)
        self._near = np.flatnonzero(near)
        self._solvers = [self._solver(_blurred(grey, blur)) for blur in _BLURS]

        self._levels = _standard(_blurred(grey, _BLURS[-1])[near])

        slopes = _slopes(_blurred(grey, _BLURS[-1]))
        self._faint = _FAINT * float(np.quantile(np.abs(slopes[near]), 0.9)) + 1e-3
        self._edges = _unit(_directions(slopes, self._faint) * near)

        reach = np.hypot(*(np.argwhere(near) - np.array(near.shape) / 2).T).max() / _COARSE
        self._side, count = (
            2 * math.ceil(reach) + 1,
            4 * math.ceil(math.pi * reach / 4),
        )  # its rim moves 2 pixels a step
        self._angles = np.arange(count) * 360 / count
        self._rough = _directions(_slopes(_blurred(grey, _COARSE)), self._faint / 2) * near
        self._spectra = lru_cache(4)(self._spectra_for)
        turned = Pose(self.size[0] / 2, self.size[1] / 2, _ROUND_TURN)
        self.is_round = self._rated(turned, _blurred(grey, _BLURS[-1]), np.ones_like(grey)).confidence > _ROUND

    def find(
        self, image: np.ndarray, least: float, most: int, usual: Callable[[float], bool], anyhow: bool
    ) -> list[Pose]:
        """Up to `most` matches in an (H, W, 3) image at the template's scale, the clearest first.

        They lie at `usual` angles, or `anyhow` if that is clearly better. Only the first may be under `least`.
        """
        grey = self._grey(image)
        levels = [_blurred(grey, blur) for blur in _BLURS]
        free, found = np.ones_like(grey), list[Pose]()

        def worth(angle: float) -> float:
            return 1 if usual(angle) else _UNUSUAL * anyhow

        for starts in self._candidates(levels[0], np.array([*map(worth, self._angles)]), least, 8 * most - 7):
            if free[int(starts[0].y), int(starts[0].x)] < 0.5:
                continue
            poses = [self._refined(start, levels[0], self._solvers[0]) for start in starts]
            best = poses[0]
            if len(poses) > 1:
                best = max(
                    poses, key=lambda pose: self._likeness(pose, levels[1], free) * (worth(pose.angle) or _UNUSUAL)
                )
            best = self._rated(self._refined(best, levels[1], self._solvers[1]), levels[1], free)
            if best.confidence >= least or not found:
                found.append(best)
                place, covered = put_back(self._outline, best.matrix(self.size), grey.shape[::-1])
                free[place] *= 1 - covered  # so that its edges cannot speak for another
            if len(found) == most:
                break
        return found

    def _grey(self, image: np.ndarray) -> np.ndarray:
        return cv2.transform(image.astype(np.float32), self._tint)

    def _candidates(self, blurred: np.ndarray, worth: np.ndarray, least: float, most: int) -> Iterator[list[Pose]]:
        """The likeliest places, each at its likeliest angles."""
        slopes = _slopes(np.ascontiguousarray(blurred[1::_COARSE, 1::_COARSE])) / _COARSE
        rows, columns = slopes.shape
        shape = tuple(cv2.getOptimalDFTSize(max(side + self._side // 2, self._side)) for side in slopes.shape)
        spectrum, spectra = _spectrum(_directions(slopes, self._faint / 2), shape), self._spectra(shape)
        scores = np.zeros((len(worth), rows, columns), np.float32)
        for index in np.flatnonzero(worth):
            product = cv2.mulSpectrums(spectrum, spectra[index], 0, conjB=True)
            scores[index] = worth[index] * cv2.idft(product, flags=cv2.DFT_SCALE)[:rows, :columns, 0]
        best = scores.max(0)
        peaks = np.argwhere((best == cv2.dilate(best, np.ones((5, 5), np.uint8))) & (best >= min(least, best.max())))
        for row, column in sorted(peaks.tolist(), key=lambda peak: -best[tuple(peak)])[:most]:
            top, left = max(0, row - 3), max(0, column - 3)
            around = scores[:, top : row + 4, left : column + 4]
            turns = around.max((1, 2))
            tops = (turns >= np.roll(turns, 1)) & (turns >= np.roll(turns, -1)) & (turns >= _RIVAL * turns.max())
            starts = []
            for turn in sorted(np.flatnonzero(tops).tolist(), key=lambda turn: -turns[turn])[:_TRIED] or [0]:
                y, x = np.add(np.unravel_index(around[turn].argmax(), around.shape[1:]), (top, left)).tolist()
                starts.append(Pose(_COARSE * (x + 0.5), _COARSE * (y + 0.5), float(self._angles[turn])))
            yield starts

    def _spectra_for(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Of the coarse template at each angle, with its centre at the origin."""
        spectra, (width, height) = [], self.size
        for angle in self._angles:
            matrix = Pose(width / 2, height / 2, -angle, _COARSE).matrix((self._side,) * 2)
            turned = _complex(cut_out(_pairs(self._rough), matrix, (self._side,) * 2, cv2.BORDER_CONSTANT))
            whole = np.zeros(shape, np.complex64)
            whole[: self._side, : self._side] = _unit(turned * np.exp(-1j * math.radians(angle)))
            spectra.append(_spectrum(np.roll(whole, -(self._side // 2), (0, 1)), shape))
        return spectra

    def _solver(self, grey: np.ndarray) -> np.ndarray:
        """(5, pixels near the part). It reads a window as the template shifted, turned, enlarged and relit."""
        slopes, (width, height) = _slopes(grey), self.size
        y, x = np.mgrid[:height, :width] + 0.5 - np.array([height, width])[:, None, None] / 2
        polar = slopes * (x - 1j * y) / (SIDE / 2)
        columns = np.stack([slopes.real, slopes.imag, polar.imag, polar.real, grey, np.ones_like(grey)])
        columns = columns.reshape(6, -1)[:, self._near].astype(float)
        normal = columns @ columns.T
        damping = 1e-3 * normal[:2, :2].trace() + 1e-6  # a round part has no angle, and a stripe no place along it
        return np.linalg.solve(normal + np.diag([damping] * 4 + [1e-6] * 2), columns)[:5].astype(np.float32)

    def _refined(self, pose: Pose, grey: np.ndarray, solver: np.ndarray) -> Pose:
        for _ in range(_STEPS):
            matrix = pose.matrix(self.size)
            *step, gain = (solver @ cut_out(grey, matrix, self.size).ravel()[self._near]).tolist()
            right, down, turn, growth = (min(3, max(-3, -each / max(gain, 0.1))) for each in step)
            x, y = ((pose.x, pose.y) + matrix[:, :2] @ (right, down)).tolist()
            scale = min(1.3, max(1 / 1.3, pose.scale * (1 + growth / (SIDE / 2))))
            pose = Pose(x, y, pose.angle - math.degrees(turn / (SIDE / 2)), scale)
            if max(map(abs, (right, down, turn, growth))) < 0.1:
                break
        return pose

    def _likeness(self, pose: Pose, grey: np.ndarray, free: np.ndarray) -> float:
        """Of edges and of grey levels. Shading that does not turn with a part can mislead its edges alone."""
        seen = cut_out(grey, pose.matrix(self.size), self.size).ravel()[self._near]
        return self._rated(pose, grey, free).confidence / 2 + float(_standard(seen) @ self._levels)

    def _rated(self, pose: Pose, grey: np.ndarray, free: np.ndarray) -> Pose:
        """With the share of the template's edges that the image has, where it is `free`, as its confidence."""
        matrix = pose.matrix(self.size)
        seen = _directions(_slopes(cut_out(grey, matrix, self.size)), self._faint)
        seen *= cut_out(free, matrix, self.size, cv2.BORDER_CONSTANT)
        return replace(pose, confidence=float(np.vdot(self._edges, seen).real))


def grown(mask: np.ndarray, pixels: float) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5) <= pixels


def _blurred(grey: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(grey, (2 * math.ceil(2 * sigma) + 1,) * 2, sigma)


def _slopes(grey: np.ndarray) -> np.ndarray:
    """Grey levels a pixel, as complex numbers: along x, and along y."""
    return _complex(cv2.merge([cv2.Sobel(grey, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]))


def _directions(slopes: np.ndarray, faint: float) -> np.ndarray:
    return slopes * (1 / (np.abs(slopes) + np.float32(faint)))


def _unit(edges: np.ndarray) -> np.ndarray:
    """Scaled so that their product with themselves is 1."""
    return (edges / (np.vdot(edges, edges).real + 1e-9)).astype(np.complex64)


def _standard(values: np.ndarray) -> np.ndarray:
    return (centred := values - values.mean()) / (np.linalg.norm(centred) + 1e-6)


def _spectrum(edges: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    whole = np.zeros(shape, np.complex64)
    whole[: edges.shape[0], : edges.shape[1]] = edges
    return cv2.dft(_pairs(whole))


def _pairs(values: np.ndarray) -> np.ndarray:
    return values.view(np.float32).reshape(*values.shape, 2)


def _complex(pairs: np.ndarray) -> np.ndarray:
    return pairs.view(np.complex64)[..., 0]
