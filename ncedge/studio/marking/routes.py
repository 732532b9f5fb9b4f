"""What the marking page asks for."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.formats.storage import Schema, json_digest
from ncedge.imaging.decoding import encode_image
from ncedge.studio.marking.settings_file import Drawing, SettingsFile, examples_in
from ncedge.studio.pictures import whole_picture
from ncedge.studio.web import Answer, PageServer, Request, Routes, page_routes
from ncedge.training.survey import Survey

log = logging.getLogger(__name__)

_PAINT = (60, 60, 240, 110)  # BGRA, like the areas that the page draws
_saving = threading.Lock()


class _Save(Schema):
    revision: str  # of the drawing that the page last read or saved
    changes: Drawing


class Marking:
    """Some images, and the settings file that is drawn on them."""

    def __init__(self, images: Sequence[Path], output: Path) -> None:
        survey = Survey(images)
        self._file, self._bit_depth = SettingsFile(output, survey), survey.bit_depth
        self._images = list(dict.fromkeys(os.path.normpath(path.parent.resolve() / path.name) for path in images))
        self._job = json_digest([str(output.resolve()), self._images, survey.shape])  # the port may serve another later
        self.state()  # a file that cannot be edited fails here, before anything is drawn

    def state(self) -> dict[str, Any]:
        revision, drawing = self._file.revision(), self._file.drawing()
        self._images += sorted(examples_in(self._file.path).difference(self._images))
        return {
            "job": self._job,
            "revision": revision,
            "file": str(self._file.path),
            "images": self._images,
            "frame": self._file.shape[::-1],
            "drawing": drawing.model_dump(),
        }

    def picture(self, request: Request) -> Answer:
        self._check_job(request)
        if (index := int(request.query["index"])) not in range(len(self._images)):
            raise NcedgeError("there is no such image")
        return whole_picture(Path(self._images[index]), self._bit_depth)

    def painted(self, request: Request) -> Answer:
        self._check_job(request)
        pixels = self._file.mask().painted[..., None] * np.array(_PAINT, np.uint8)
        return Answer(encode_image(pixels, ".png"), "image/png")

    def save(self, request: Request) -> dict[str, str]:
        self._check_job(request)
        asked = request.read(_Save)
        with _saving:
            if asked.revision != self._file.revision():
                raise NcedgeError("another tab or an editor has changed the drawing. Reload this page to see it.")
            self._file.save(asked.changes)
            revision = self._file.revision()
        log.info("Saved. Train with --config %s", self._file.path)
        return {"revision": revision}

    def _check_job(self, request: Request) -> None:
        if request.query.get("job") != self._job:
            raise NcedgeError("this page was opened with other images or another file. Reload it.")


def marking_routes(marking: Callable[[], Marking]) -> Routes:
    return page_routes(Path(__file__).with_name("page")) | {
        "GET /drawing": lambda _: marking().state(),
        "PATCH /drawing": lambda request: marking().save(request),
        "GET /picture": lambda request: marking().picture(request),
        "GET /painted": lambda request: marking().painted(request),
    }


def marking_server(images: Sequence[Path], output: Path, port: int) -> PageServer:
    """The page alone, for `ncedge mark`."""
    marking = Marking(images, output)
    return PageServer(marking_routes(lambda: marking), port)
