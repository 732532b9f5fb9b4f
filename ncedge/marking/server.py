"""Serving the marking page to this machine's browser."""

import json
import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from ncedge.display import SCRIPTS
from ncedge.errors import NcedgeError, describe
from ncedge.formats.storage import Schema, json_digest
from ncedge.formats.validation import checked
from ncedge.imaging.decoding import check_pixels, encode_image, read_image
from ncedge.marking.settings_file import Drawing, SettingsFile
from ncedge.training.survey import Survey

log = logging.getLogger(__name__)

Answer = tuple[str, bytes]  # a media type and a body

_PAGE = {f"/{path.name}": path for path in (*Path(__file__).with_name("page").iterdir(), *SCRIPTS.iterdir())}
_TYPES = {".html": "text/html; charset=utf-8", ".css": "text/css", ".js": "text/javascript"}
_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_PAINT = (60, 60, 240, 110)  # BGRA, like the areas that the page draws


class _Save(Schema):
    revision: str  # of the drawing that the page last read or saved
    changes: Drawing


class MarkingServer(ThreadingHTTPServer):
    def __init__(self, images: Sequence[Path], output: Path, port: int) -> None:
        survey = Survey(images)
        self._file, self._bit_depth = SettingsFile(output, survey), survey.bit_depth
        self._images = list(dict.fromkeys(os.path.normpath(path.parent.resolve() / path.name) for path in images))
        self._job = json_digest([str(output.resolve()), self._images, survey.shape])  # the port may serve another later
        self._saving = threading.Lock()
        self._state()  # a file that cannot be edited fails here, before anything is drawn
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise NcedgeError(f"cannot listen on port {port}: {describe(error)}") from None
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def get(self, route: str, job: str) -> Answer:
        if asset := _PAGE.get("/index.html" if route == "/" else route):
            return _TYPES[asset.suffix], asset.read_bytes()
        if route == "/drawing":
            return _json(self._state())
        self._check_job(job)
        if route == "/painted.png":
            return "image/png", encode_image(self._file.mask().painted[..., None] * np.array(_PAINT, np.uint8), ".png")
        index = route.removeprefix("/images/")
        if not (index.isdecimal() and int(index) < len(self._images)):
            raise NcedgeError("there is no such page")
        return "image/png", self._picture(Path(self._images[int(index)]))

    def save(self, body: Any, job: str) -> Answer:
        self._check_job(job)
        request = checked(_Save, body)
        with self._saving:
            if request.revision != self._file.revision():
                raise NcedgeError("another tab or an editor has changed the drawing. Reload this page to see it.")
            self._file.save(request.changes)
            revision = self._file.revision()
        log.info("Saved. Train with --config %s", self._file.path)
        return _json({"revision": revision})

    def _check_job(self, job: str) -> None:
        if job != self._job:
            raise NcedgeError("ncedge mark was started again with other images or another file. Reload this page.")

    def _state(self) -> dict[str, Any]:
        revision, drawing = self._file.revision(), self._file.drawing()
        self._images += sorted({each.image for each in drawing.concepts if each.image}.difference(self._images))
        return {
            "job": self._job,
            "revision": revision,
            "file": str(self._file.path),
            "images": self._images,
            "frame": self._file.shape[::-1],
            "drawing": drawing.model_dump(),
        }

    def _picture(self, path: Path) -> bytes:
        """The pixels that training reads. A browser would turn some files otherwise, and cannot open others."""
        check_pixels(pixels := read_image(path))
        if pixels.dtype == np.uint16:
            pixels = cv2.convertScaleAbs(pixels, alpha=255 / (2**self._bit_depth - 1))
        return encode_image(pixels, ".png")


def _json(document: Any) -> Answer:
    return "application/json", json.dumps(document).encode()


class _Handler(BaseHTTPRequestHandler):
    server: MarkingServer

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        self._answer(lambda: self.server.get(address.path, job=address.query))

    def do_PATCH(self) -> None:
        self._answer(lambda: self.server.save(self._body(), job=urlsplit(self.path).query))

    def _body(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, work: Callable[[], Answer]) -> None:
        if not self._is_own_page():
            self._send(403, _json({"detail": "only this machine's own page is served"}))
            return
        try:
            status, answer = 200, work()
        except Exception as error:
            status, answer = 400, _json({"detail": describe(error)})
        self._send(status, answer)

    def _is_own_page(self) -> bool:
        """Another web page that the user has open must not read the images or write the file."""
        host = self.headers.get("Host", "")
        local = host.partition(":")[0] in ("127.0.0.1", "localhost")
        return local and self.headers.get("Origin", f"http://{host}") == f"http://{host}"

    def _send(self, status: int, answer: Answer) -> None:
        with suppress(ConnectionError):  # the user has flipped on to the next image
            self.send_response(status)
            self.send_header("Content-Type", answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.send_header("Cache-Control", "no-store")
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            self.end_headers()
            self.wfile.write(answer[1])

    def log_message(self, *_: Any) -> None:
        pass
