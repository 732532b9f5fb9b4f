"""Pictures of results, for people."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ncedge.display.scores import score_in_words
from ncedge.imaging.anomaly_map import AnomalyMap

Boxes = Iterable[Sequence[int]]

COLOURS = {"pass": (70, 150, 40), "review": (0, 140, 220), "reject": (45, 45, 205), "error": (110, 110, 110)}
_INSTANCE, _WHITE = (255, 220, 0), (255, 255, 255)
_YELLOW, _ORANGE, _RED = (60, 230, 255), (0, 140, 255), (0, 0, 240)
_WARM = 0.9  # the score at which a faint yellow starts to show
NEAR_PEAK = 0.9  # of a rejected part's highest spot; what lies above is coloured even if it is under the limit
LONGEST, _NARROWEST = 1600, 400  # pixels
_MARK_WIDTH, _LEAST_MARK = 0.01, 0.07  # of the picture's longer side, so that a mark shows from a metre away
_CLOSE_UP, _LEAST_CLOSE_UP = 2, 96  # times the region's longer side, and pixels
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def overlay(
    pixels: np.ndarray,
    anomaly: AnomalyMap | None,
    regions: Boxes,
    instances: Boxes,
    longest: int = LONGEST,
    pieces: Iterable[tuple[np.ndarray, str]] = (),
) -> np.ndarray:
    """A BGR picture of a frame with its heatmap, and with boxes given as x, y, width, height in its pixels.

    Each of the `pieces` is its (N, 2) outline and its verdict.
    """
    height, width = pixels.shape[:2]
    scale = min(longest / max(height, width), max(1, _NARROWEST / width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    picture = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC))
    if picture.dtype != np.uint8:
        picture = np.atleast_3d(cv2.convertScaleAbs(picture, alpha=255 / max(1, int(picture.max()))))
    picture = np.ascontiguousarray(picture[..., [0, 1, 2] if picture.shape[2] > 1 else [0, 0, 0]])

    marked = scale * np.array(list(regions)).reshape(-1, 4)
    if anomaly:
        values = anomaly.in_source(size)
        # Branches that peak in different places can reject a part whose map stays under the limit.
        picture = _with_heat(picture, values / np.clip(NEAR_PEAK * values.max(), 1e-6, 1) if len(marked) else values)
    for outline, verdict in pieces:
        points = [np.rint(scale * outline).astype(np.int32)]
        cv2.polylines(picture, points, True, COLOURS[verdict], max(2, max(size) // 300), cv2.LINE_AA)
    for box in instances:
        cv2.rectangle(picture, [round(scale * value) for value in box], _INSTANCE, 2)
    _mark(picture, marked)
    return picture


def close_up(pixels: np.ndarray, box: Sequence[int], longest: int) -> np.ndarray:
    """A BGR picture of what is around a box, from the frame's own pixels and with nothing drawn over the box."""
    frame, corner, sides = np.array(pixels.shape[1::-1]), np.array(box[:2]), np.array(box[2:])
    size = np.minimum(frame, max(_LEAST_CLOSE_UP, _CLOSE_UP * sides.max()))
    left, top = np.clip(corner + (sides - size) // 2, 0, frame - size)
    window = pixels[top : top + size[1], left : left + size[0]]
    return overlay(window, None, [(box[0] - left, box[1] - top, *sides)], (), longest)


def _mark(picture: np.ndarray, boxes: np.ndarray) -> None:
    """Red frames with white edges, which show on any colour. They lie outside their (N, 4) boxes."""
    longest = max(picture.shape[:2])
    width = max(2, round(_MARK_WIDTH * longest))
    centres, reach = boxes[:, :2] + boxes[:, 2:] / 2, np.maximum(boxes[:, 2:] / 2 + width, _LEAST_MARK * longest / 2)
    corners = np.clip([centres - reach, centres + reach], width, np.array(picture.shape[1::-1]) - width)
    for colour, thickness in ((_WHITE, width + 2 * max(1, width // 3)), (_RED, width)):
        for start, end in zip(*corners.round().astype(int).tolist(), strict=True):
            cv2.rectangle(picture, start, end, colour, thickness)


def _with_heat(picture: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Faint yellow just under the limit. Above it, orange at the limit and red from half way to the peak."""
    levels = (_WARM, 1, np.nextafter(1, 2), 1 + max(1e-4, (values.max() - 1) / 2))
    stops = np.array([(*_YELLOW, 0), (*_YELLOW, 0.2), (*_ORANGE, 0.45), (*_RED, 0.6)])
    warm = values > _WARM
    *colour, alpha = (np.interp(values[warm], levels, channel) for channel in stops.T)
    picture[warm] = alpha[:, None] * np.transpose(colour) + (1 - alpha[:, None]) * picture[warm]
    return picture


def with_banner(picture: np.ndarray, verdict: str, score: float | None, reason: str) -> np.ndarray:
    """A picture under a strip in its verdict's colour."""
    width = picture.shape[1]
    zoom = max(1, width / 640)
    banner = np.full((round(54 * zoom), width, 3), COLOURS[verdict], np.uint8)
    title = f"{verdict.upper()}  {score_in_words(score)}"
    reason = reason.replace("×", "x").encode("ascii", "replace").decode()
    for text, baseline, size in ((title, 24, 0.7), (reason, 45, 0.48)):
        size = zoom * size * min(1, (width / zoom - 16) / max(1, cv2.getTextSize(text, _FONT, size, 1)[0][0]))
        corner = (round(8 * zoom), round(baseline * zoom))
        cv2.putText(banner, text, corner, _FONT, max(size, 0.1), _WHITE, round(zoom), cv2.LINE_AA)
    return np.vstack([banner, picture])
