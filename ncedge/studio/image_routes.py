"""The routes that show, add and sort a project's images."""

import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any

from pydantic import Field

from ncedge.errors import NcedgeError, check_choice
from ncedge.formats.storage import Schema
from ncedge.imaging.decoding import decoded, read_bytes, suffix_of
from ncedge.sources.opening import list_cameras
from ncedge.sources.settings import CameraSettings
from ncedge.studio.camera import LiveCamera
from ncedge.studio.marking.settings_file import examples_in
from ncedge.studio.pictures import small_jpeg, whole_picture
from ncedge.studio.places import Place, call_defects, has_harmless, read_places, write_places
from ncedge.studio.project import SETTINGS, Project
from ncedge.studio.shelves import FOLDERS, shelf_of
from ncedge.studio.web import Answer, Request, Routes

_THUMBNAIL = 360  # pixels
_KEPT = {"Cache-Control": "private, max-age=86400"}  # a thumbnail's address holds its image's stamp


class _Move(Schema):
    paths: list[str] = Field(min_length=1)
    shelf: str
    kind: str | None = None
    copy_: bool = Field(False, alias="copy")


class _Places(Schema):
    path: str
    revision: str
    places: list[Place]


class ImageRoutes:
    def __init__(self, project: Project, changing: threading.Lock, check_idle: Callable[[], None]) -> None:
        self._project, self._shelves, self._changing, self._check_idle = project, project.shelves, changing, check_idle
        self._camera: LiveCamera | None = None
        self._opening = threading.Lock()

    def routes(self) -> Routes:
        return {
            "GET /images": lambda request: [vars(each) for each in self._shelves.images(_shelf(request))],
            "GET /thumbnail": self._thumbnail,
            "GET /picture": lambda request: whole_picture(self._shelves.file(request.query["path"])),
            "GET /places": lambda request: read_places(self._shelves.file(request.query["path"])),
            "POST /images": self._add,
            "POST /beside": self._add_beside,
            "POST /move": self._move,
            "POST /places": self._place,
            "POST /camera/find": lambda _: [camera._asdict() for camera in list_cameras()],
            "POST /camera/open": lambda request: self.use_camera(request.read(CameraSettings)),
            "POST /camera/close": lambda _: self.use_camera(None),
            "GET /camera": lambda _: self._open_camera().preview(),
            "POST /camera/take": self._take,
        }

    def _thumbnail(self, request: Request) -> Answer:
        with decoded(read_bytes(self._shelves.file(request.query["path"]))) as pixels:
            return Answer(small_jpeg(pixels, _THUMBNAIL), "image/jpeg", _KEPT)

    def _add(self, request: Request) -> str | None:
        kind, name = request.query.get("kind", ""), request.query["name"]
        with self._changing:
            return self._shelves.add(_shelf(request), kind, name, request.body)

    def _add_beside(self, request: Request) -> None:
        with self._changing:
            self._shelves.add_beside(request.query["path"], request.query["end"], request.body)

    def _move(self, request: Request) -> list[str]:
        asked = request.read(_Move)
        check_choice("shelf", asked.shelf, FOLDERS)
        with self._changing:
            self._check_idle()
            examples = set() if asked.copy_ else examples_in(self._project.folder / SETTINGS)
            if needed := [path for path in asked.paths if str(self._project.folder / path) in examples]:
                raise NcedgeError(f"an example is marked on {needed[0]}. Remove that under Mark first.")
            files = {path: self._shelves.file(path) for path in asked.paths}
            pointed = [path for path, file in files.items() if shelf_of(path) == "from-station" and has_harmless(file)]
            if not pointed or asked.shelf not in ("confirmed", "defects"):
                return self._shelves.move(asked.paths, asked.shelf, asked.kind, asked.copy_)
            # What an operator pointed at is learned as harmless if the part is good, and as a defect if it is bad.
            for path in pointed if asked.shelf == "defects" else ():
                call_defects(files[path])
            others = self._shelves.move([path for path in files if path not in pointed], asked.shelf, asked.kind)
            return others + self._shelves.move(pointed, "defects", asked.kind)

    def _place(self, request: Request) -> str:
        asked = request.read(_Places)
        with self._changing:
            return write_places(self._shelves.file(asked.path), asked.revision, asked.places)

    def use_camera(self, settings: CameraSettings | None) -> None:
        with self._opening:
            former, self._camera = self._camera, None
            if former:
                former.close()
            self._camera = LiveCamera(settings) if settings else None

    def _open_camera(self) -> LiveCamera:
        if not (camera := self._camera):
            raise NcedgeError("the camera was closed. Open it again.")
        return camera

    def _take(self, request: Request) -> Any:
        data = self._open_camera().next_frame().data()
        with self._changing:
            return self._shelves.add(_shelf(request), "", f"{datetime.now():%Y%m%d-%H%M%S}{suffix_of(data)}", data)


def _shelf(request: Request) -> str:
    check_choice("shelf", shelf := request.query.get("shelf", ""), FOLDERS)
    return shelf
