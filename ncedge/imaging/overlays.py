"""Pictures of results, for people."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ncedge.imaging.anomaly_map import AnomalyMap

Boxes = Iterable[Sequence[int]]

COLOURS = {"pass": (70, 150, 40), "review": (0, 140, 220), "reject": (45, 45, 205), "error": (110, 110, 110)}
_INSTANCE = (255, 220, 0)
_COLD, _HOT = 0.8, 1.3  # scores at which the heat starts to show, and is full
LONGEST, _NARROWEST = 1600, 400  # pixels
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def overlay(
    pixels: np.ndarray, anomaly: AnomalyMap | None, regions: Boxes, instances: Boxes, longest: int = LONGEST
) -> np.ndarray:
    """A BGR picture of a frame with its heatmap, and with boxes given as x, y, width, height in its pixels."""
    height, width = pixels.shape[:2]
    scale = min(longest / max(height, width), max(1, _NARROWEST / width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    picture = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC))
    if picture.dtype != np.uint8:
        picture = np.atleast_3d(cv2.convertScaleAbs(picture, alpha=255 / max(1, int(picture.max()))))
    picture = np.ascontiguousarray(picture[..., [0, 1, 2] if picture.shape[2] > 1 else [0, 0, 0]])

    if anomaly:
        values = anomaly.in_source(size)
        # Colour spans from just under the limit to the peak, so a large defect keeps its shape.
        heat = np.clip((values - _COLD) / (max(_HOT, values.max()) - _COLD), 0, 1).astype(np.float32)
        colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=150, beta=105), cv2.COLORMAP_TURBO)
        alpha = 0.55 * np.sqrt(heat)
        picture = cv2.blendLinear(colours, picture, alpha, 1 - alpha)
    for boxes, colour, thickness in ((regions, (255, 255, 255), 1 + max(size) // 900), (instances, _INSTANCE, 2)):
        for box in boxes:
            cv2.rectangle(picture, [round(scale * value) for value in box], colour, thickness)
    return picture


def with_banner(picture: np.ndarray, verdict: str, score: float | None, reason: str) -> np.ndarray:
    """A picture under a strip in its verdict's colour."""
    width = picture.shape[1]
    zoom = max(1, width / 640)
    banner = np.full((round(54 * zoom), width, 3), COLOURS[verdict], np.uint8)
    title = verdict.upper() + ("" if score is None else f"  {score:.2f}")
    reason = reason.replace("×", "x").encode("ascii", "replace").decode()
    for text, baseline, size in ((title, 24, 0.7), (reason, 45, 0.48)):
        size = zoom * size * min(1, (width / zoom - 16) / max(1, cv2.getTextSize(text, _FONT, size, 1)[0][0]))
        corner = (round(8 * zoom), round(baseline * zoom))
        cv2.putText(banner, text, corner, _FONT, max(size, 0.1), (255, 255, 255), round(zoom), cv2.LINE_AA)
    return np.vstack([banner, picture])
