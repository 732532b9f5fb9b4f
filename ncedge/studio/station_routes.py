"""The routes by which the page deals with a station. The engineer's token comes with each request, and is not kept."""

import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field

from ncedge.errors import NcedgeError
from ncedge.formats.storage import Schema, write_whole
from ncedge.station.client import StationClient
from ncedge.studio.project import NOTES, Project
from ncedge.studio.shelves import BESIDE, beside
from ncedge.studio.web import Request, Routes

_AUDIT_ROWS = 20


class Connection(Schema):
    """The station that answered last."""

    address: str


class _Call(Schema):
    address: str = Field(min_length=1)
    token: str
    by: str
    certificate: str = ""  # in PEM; once given, it is kept
    product: str | None = None
    view: str | None = None
    running: str | None = None  # the checksum of the bundle that the tab shows as running
    version: int | None = None


class StationRoutes:
    def __init__(self, project: Project, changing: threading.Lock) -> None:
        self._project, self._changing, self._turn = project, changing, threading.Lock()

    def routes(self) -> Routes:
        return {
            "POST /station/look": self._look,
            "POST /station/send": self._send,
            "POST /station/rollback": self._roll_back,
            "POST /station/fetch": self._fetch,
        }

    def _open(self, request: Request) -> tuple[_Call, StationClient]:
        asked, certificate = request.read(_Call), self._project.folder / NOTES / "station.pem"
        if asked.certificate:
            write_whole(certificate, asked.certificate.encode())
        trusted = certificate if certificate.exists() else None
        return asked, StationClient(asked.address.strip(), asked.token.strip(), by=asked.by, certificate=trusted)

    def _look(self, request: Request) -> dict[str, Any]:
        asked, station = self._open(request)
        marks = [{"product": mark.bundle, "view": mark.view} for mark in station.marks()]
        found = {"status": station.status(), "audit": station.audit(_AUDIT_ROWS), "marks": marks}
        if (connection := Connection(address=asked.address.strip())) != self._project.note(Connection):
            self._project.keep(connection)
        return found

    def _send(self, request: Request) -> None:
        asked, station = self._open(request)
        if not (folders := [each.folder for each in self._project.versions() if each.number == asked.version]):
            raise NcedgeError("there is no such approved version")
        with self._turn:
            _check_unchanged(station, asked)
            station.send(self._project.folder / folders[0], asked.product, asked.view)

    def _roll_back(self, request: Request) -> None:
        asked, station = self._open(request)
        with self._turn:
            _check_unchanged(station, asked)
            station.roll_back(asked.product, asked.view)

    def _fetch(self, request: Request) -> dict[str, int]:
        """The images that operators marked. The station hears that they are used only once all of them are here."""
        (asked, station), shelves = self._open(request), self._project.shelves
        with self._turn:
            marks = [mark for mark in station.marks() if (mark.bundle, mark.view) == (asked.product, asked.view)]
            for mark in marks:
                with TemporaryDirectory() as scratch:
                    file = station.fetch_mark(mark, Path(scratch))
                    shelf = "defects" if mark.mark == "defect" else "from-station"
                    with self._changing:
                        path = shelves.add(shelf, mark.defect or "", file.name, file.read_bytes())
                        for end in BESIDE:
                            if path and beside(file, end).exists():
                                shelves.add_beside(path, end, beside(file, end).read_bytes())
            station.mark_used(marks)
        return {name: sum(mark.mark == name for mark in marks) for name in ("good", "defect")}


def _check_unchanged(station: StationClient, asked: _Call) -> None:
    views = station.status()["bundles"].get(asked.product, {}).get("views", {})
    if views.get(asked.view, {}).get("checksum") != asked.running:
        raise NcedgeError("someone has changed what this station runs. Look at it again first.")
