"""What the project's bundle says of single images, so that the page can show where it objects."""

import threading
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import ncedge
from ncedge.imaging.decoding import read_image
from ncedge.studio.project import BUNDLE, Project

_REACH = 0.03  # of the image's longer side


class Verdicts:
    def __init__(self, project: Project) -> None:
        self._project, self._turn, self._checksum = project, threading.Lock(), ""
        self._inspector: ncedge.Inspector | None = None

    def of(self, image: Path) -> dict[str, Any]:
        pixels = read_image(image)
        with self._turn:
            if not self._inspector or self._checksum != self._project.checksum(BUNDLE):
                self.close()
                self._checksum = self._project.checksum(BUNDLE)
                self._inspector = ncedge.Inspector(self._project.folder / BUNDLE, "cpu")  # needs no engine built
            result = self._inspector.inspect(pixels)
        return result.to_dict() | {"size": pixels.shape[1::-1], "oddest": _oddest(result.heatmap())}

    def close(self) -> None:
        former, self._inspector = self._inspector, None
        if former:
            former.close()


def _oddest(heatmap: np.ndarray | None) -> list[dict[str, Any]]:
    """A region around the highest score, since an image that passes has none."""
    if heatmap is None:
        return []
    (x, y), reach = cv2.minMaxLoc(heatmap)[3], round(_REACH * max(heatmap.shape))
    return [{"box": (x - reach, y - reach, 2 * reach, 2 * reach)}]
