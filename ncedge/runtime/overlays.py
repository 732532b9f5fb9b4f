"""Pictures of results, for people."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ncedge.errors import UsageError
from ncedge.runtime.images import write_image
from ncedge.runtime.result import Result
from ncedge.runtime.sources import Frame, Source

COLOURS = {"pass": (70, 150, 40), "review": (0, 140, 220), "reject": (45, 45, 205), "error": (110, 110, 110)}
_INSTANCE = (255, 220, 0)
_COLD, _HOT = 0.8, 1.3  # scores at which the heat starts to show, and is full
_LONGEST, _NARROWEST = 1600, 400  # pixels
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def overlay(pixels: np.ndarray, result: Result, longest: int = _LONGEST, banner: bool = True) -> np.ndarray:
    """A BGR picture of a frame with its heatmap and regions, under a banner with the verdict."""
    height, width = pixels.shape[:2]
    scale = min(longest / max(height, width), max(1, _NARROWEST / width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    picture = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC))
    if picture.dtype != np.uint8:
        picture = np.atleast_3d(cv2.convertScaleAbs(picture, alpha=255 / max(1, int(picture.max()))))
    picture = np.ascontiguousarray(picture[..., [0, 1, 2] if picture.shape[2] > 1 else [0, 0, 0]])

    if result._map:
        values = result._map.in_source(size)
        # Colour spans from just under the limit to the peak, so a large defect keeps its shape.
        heat = np.clip((values - _COLD) / (max(_HOT, values.max()) - _COLD), 0, 1).astype(np.float32)
        colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=150, beta=105), cv2.COLORMAP_TURBO)
        alpha = 0.55 * np.sqrt(heat)
        picture = cv2.blendLinear(colours, picture, alpha, 1 - alpha)
    for region in result.regions:
        cv2.rectangle(picture, [round(scale * value) for value in region.box], (255, 255, 255), 1 + max(size) // 900)
    for name, count in result.counts.items():
        for box in result.instances[name] if count["observed"] != count["expected"] else ():
            cv2.rectangle(picture, [round(scale * value) for value in box], _INSTANCE, 2)
    return np.vstack([_banner(result, size[0]), picture]) if banner else picture


class OverlayFolder:
    """Overlays laid out like their sources, so that equal names in different folders stay apart."""

    def __init__(self, folder: Path, sources: Sequence[Source]) -> None:
        paths = [Path(source.name).resolve() for source in sources if not source.live]
        self._folder = folder
        self._root = os.path.commonpath([p if p.is_dir() else p.parent for p in paths]) if paths else ""
        for path in paths:
            if folder.resolve().is_relative_to(path):
                raise UsageError(f"overlays in {folder} would be inspected as images of {path}; put them elsewhere")

    def add(self, frame: Frame, result: Result) -> None:
        path = Path(frame.source)
        path = path.parent.resolve() / path.name
        inside = self._root and path.is_relative_to(self._root)
        name = path.relative_to(self._root) if inside else re.sub(r"\W+", "_", frame.source)[-150:]
        write_image(self._folder / f"{name}.overlay.jpg", overlay(frame.pixels(), result))


def _banner(result: Result, width: int) -> np.ndarray:
    zoom = max(1, width / 640)
    banner = np.full((round(54 * zoom), width, 3), COLOURS[result.verdict], np.uint8)
    title = result.verdict.upper() + ("" if result.score is None else f"  {result.score:.2f}")
    reason = result.reason.replace("×", "x").encode("ascii", "replace").decode()
    for text, baseline, size in ((title, 24, 0.7), (reason, 45, 0.48)):
        size = zoom * size * min(1, (width / zoom - 16) / max(1, cv2.getTextSize(text, _FONT, size, 1)[0][0]))
        corner = (round(8 * zoom), round(baseline * zoom))
        cv2.putText(banner, text, corner, _FONT, max(size, 0.1), (255, 255, 255), round(zoom), cv2.LINE_AA)
    return banner
