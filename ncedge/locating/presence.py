"""Finding a part on a plain background, to tell an empty fixture and to rank what is on the part first."""

import cv2
import numpy as np

from ncedge.formats.products import Presence
from ncedge.resizing import resize

_SIDE = 96  # pixels; frames are (H, W, 3) uint8 RGB, and are looked at in this size
_PLAIN = 0.6  # of the border must be background
_SHARES = (0.01, 0.85)  # of the frame that a part may cover
_LEAST_CONTRAST = 5  # grey levels
_RIM = 0.12  # of the frame; what is centred in it is a rail or a clamp, not the part
_FAINT = 0.7  # of the contrast, so that a part's outline takes in its darker side
_ABSENT = 0.25  # of the least that a good part covered


def learn_presence(frames: np.ndarray) -> Presence | None:
    """None unless nearly every good frame shows a part that stands out from a plain background."""
    small = [_shrink(frame) for frame in frames]
    distances = np.array([_distances(each) for each in small])
    # On roots, so that a highlight does not pull the threshold past the rest of a dark part.
    roots = np.rint(12 * np.sqrt(distances)).astype(np.uint8).reshape(-1, _SIDE)
    contrast = (cv2.threshold(roots, 0, 1, cv2.THRESH_OTSU)[0] / 12) ** 2
    plain = np.mean([_border(each <= contrast).mean() >= _PLAIN for each in distances])
    shares = np.array([_pieces(each > contrast).mean() for each in distances])
    steady = shares.min() > max(_SHARES[0], 0.3 * np.median(shares)) and shares.max() < _SHARES[1]
    if plain < 0.9 or not steady or contrast < _LEAST_CONTRAST:
        return None
    background = np.median([_background(each) for each in small], axis=0)
    return Presence(background=background.tolist(), contrast=contrast, least_share=shares.min())


def part_mask(frame: np.ndarray, presence: Presence) -> np.ndarray:
    """(H, W) bool: the part, with its holes, cracks and broken-off pieces, but not small clutter beside it."""
    pieces, mask = _pieces(_stands_out(_shrink(frame), presence, _FAINT)), np.zeros((_SIDE, _SIDE), np.uint8)
    if pieces.any():
        cv2.fillConvexPoly(mask, cv2.convexHull(cv2.findNonZero(pieces.view(np.uint8))), (1,))
    return cv2.resize(cv2.dilate(mask, np.ones((3, 3), np.uint8)), frame.shape[1::-1]) > 0


def is_empty(frame: np.ndarray, presence: Presence) -> bool:
    """Whether a frame shows the usual background, in any light, and next to nothing on it."""
    small = _shrink(frame)
    seen, usual = _background(small) + 10, np.array(presence.background) + 10
    ratios = np.log(seen / usual)
    familiar = np.ptp(ratios) < 0.3 and abs(ratios.mean()) < 0.8
    return bool(familiar and _pieces(_stands_out(small, presence)).mean() < _ABSENT * presence.least_share)


def _stands_out(small: np.ndarray, presence: Presence, share: float = 1) -> np.ndarray:
    light = np.clip((_background(small).mean() + 10) / (np.mean(presence.background) + 10), 0.5, 1)
    return _distances(small) > share * light * presence.contrast


def _shrink(frame: np.ndarray) -> np.ndarray:
    return resize(frame, (_SIDE, _SIDE)).astype(np.float32)


def _border(cells: np.ndarray) -> np.ndarray:
    return np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])


def _background(small: np.ndarray) -> np.ndarray:
    ordered = np.sort(_border(small).T)  # the median, in a fraction of the time of NumPy's
    return (ordered[:, 2 * _SIDE - 1] + ordered[:, 2 * _SIDE]) / 2


def _distances(small: np.ndarray) -> np.ndarray:
    planes = np.ascontiguousarray(small.transpose(2, 0, 1)) - _background(small)[:, None, None]
    return cv2.blur(np.sqrt(np.square(planes).sum(0)), (3, 3))


def _pieces(mask: np.ndarray) -> np.ndarray:
    """The largest blob away from the frame's rim, and any that are not much smaller."""
    _, labels, stats, centres = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA] * (np.abs(centres[1:] / _SIDE - 0.5).max(1) < 0.5 - _RIM)
    return np.r_[False, areas > 0.15 * areas.max(initial=0)].take(labels)
