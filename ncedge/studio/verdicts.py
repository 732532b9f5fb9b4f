"""What the project's bundle says of single images, so that the page can show where it objects."""

import threading
from pathlib import Path
from typing import Any

import ncedge
from ncedge.imaging.decoding import read_image
from ncedge.studio.project import BUNDLE, Project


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
            return self._inspector.inspect(pixels).to_dict() | {"size": pixels.shape[1::-1]}

    def close(self) -> None:
        former, self._inspector = self._inspector, None
        if former:
            former.close()
