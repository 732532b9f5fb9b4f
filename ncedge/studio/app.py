"""The studio's server: a project, its one job at a time, and the routes of every step."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from ncedge.errors import NcedgeError, UsageError, plain_errors, require
from ncedge.formats.storage import Schema, kind_of
from ncedge.studio.image_routes import ImageRoutes
from ncedge.studio.jobs import Job
from ncedge.studio.marking.routes import Marking, marking_routes
from ncedge.studio.overview import overview
from ncedge.studio.project import APPROVED, BUNDLE, NOTES, REPORT, SETTINGS, SHEET, Project
from ncedge.studio.station_routes import Connection, StationRoutes
from ncedge.studio.verdicts import Verdicts
from ncedge.studio.web import OWN_NAMES, Answer, PageServer, Request, Routes, page_routes

_REPORT_POLICY = {"Content-Security-Policy": "frame-ancestors 'self'"}  # the report holds the rest of its own


class _Start(Schema):
    name: Literal["train", "test", "approve"]
    bundle: str | None = None  # the checksum of the one that the tab shows
    anew: bool | None = None
    limit: float | None = Field(None, ge=0.01, le=100)
    by: str | None = Field(None, max_length=100)


class Studio:
    def __init__(self, folder: Path) -> None:
        self._project, self._changing = Project(folder), threading.Lock()
        self._job: Job | None = None
        self._verdicts = Verdicts(self._project)
        self._images = ImageRoutes(self._project, self._changing, self._check_idle)
        self._marking_of = lru_cache(1)(lambda paths: Marking([folder / path for path in paths], folder / SETTINGS))

    def routes(self) -> Routes:
        marking = {name.replace(" /", " /mark/"): route for name, route in marking_routes(self._marking).items()}
        return {
            **page_routes(Path(__file__).with_name("page")),
            **marking,
            **self._images.routes(),
            **StationRoutes(self._project, self._changing).routes(),
            "GET /state": self._state,
            "GET /report": self._report,
            "GET /sheet": lambda _: Answer((self._project.folder / SHEET).read_bytes(), "image/jpeg"),
            "GET /verdict": lambda request: self._verdicts.of(self._project.shelves.file(request.query["path"])),
            "POST /job": self._start,
            "POST /cancel": lambda _: self._cancel(),
        }

    def close(self) -> None:
        self._images.use_camera(None)
        self._cancel()

    def _cancel(self) -> None:
        if self._job:
            self._job.cancel()

    def _state(self, _: Request) -> dict[str, Any]:
        job = self._job and self._job.state  # first, so that the folder is never older than the news of its job
        connection = self._project.note(Connection)
        return overview(self._project) | {"job": job, "station": connection and connection.address}

    def _marking(self) -> Marking:
        shelves = self._project.shelves
        if not (paths := tuple(each.path for shelf in ("good", "defects") for each in shelves.images(shelf))):
            raise NcedgeError("there are no images to draw on")
        return self._marking_of(paths)

    def _report(self, request: Request) -> Answer:
        version = request.query.get("version")
        file = self._project.folder / (f"{APPROVED}/{int(version)}" if version else "") / REPORT
        return Answer(file.read_bytes(), "text/html; charset=utf-8", _REPORT_POLICY)

    def _check_idle(self) -> None:
        if self._job and self._job.state["running"]:
            raise NcedgeError("the studio is still working. Wait for that to end, or cancel it.")

    def _start(self, request: Request) -> None:
        asked = request.read(_Start)
        with self._changing:
            self._check_idle()
            if asked.bundle and asked.bundle != self._project.checksum(BUNDLE):
                raise NcedgeError("another tab has changed the model or its limit. Look at the new test first.")
            options = asked.model_dump(exclude={"name", "bundle"}, exclude_none=True)
            self._job = Job(self._project.folder, asked.name, options)


@contextmanager
def studio_server(folder: Path, port: int, host: str = OWN_NAMES[0], token: str = "") -> Iterator[PageServer]:
    """A server for the project in `folder`, which is made if it is new."""
    with ExitStack() as stack:
        with plain_errors():
            if kind := kind_of(folder):
                raise UsageError(f"{folder} is an {kind}; name a project's folder, or a new one")
            studio = Studio(folder := folder.resolve())
            server = stack.enter_context(PageServer(studio.routes(), port, host, token))
            (folder / NOTES).mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / NOTES / "lock", timeout=0))
            except Timeout:
                raise NcedgeError(f"{folder} is open in another studio; use that one's page") from None
            if host not in OWN_NAMES:
                server.encrypt(_tls(folder / NOTES / "tls", host))
        stack.callback(studio.close)
        yield server


def _tls(folder: Path, host: str) -> ssl.SSLContext:
    require("station")
    from ncedge.station.certificates import own_certificate

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*own_certificate(folder, host, opcua=False))
    return context
