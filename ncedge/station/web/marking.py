"""The routes by which an operator says that a part was in truth good, or defective, and training fetches that."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import FileResponse, Response

from ncedge.formats.record_audit import Actor
from ncedge.station.filed import FOLDERS, FiledMark, mark_used, unused_marks
from ncedge.station.marks import CannotMark, Marks, NotStored, Opinion
from ncedge.station.station import Station
from ncedge.station.web.access import Access
from ncedge.station.web.common import as_json, recorded


def routes(station: Station, access: Access) -> APIRouter:
    router, marks, data = APIRouter(), Marks(station.archive), station.archive.folder
    By = Annotated[Actor, Depends(access.actor)]

    def file(number: int, opinion: Opinion | None, by: Actor) -> Response:
        try:
            marks.set(recorded(station, number), opinion, by)
        except CannotMark as error:
            raise HTTPException(404 if isinstance(error, NotStored) else 409, str(error)) from None
        except OSError as error:
            raise HTTPException(507, error.strerror) from None
        return as_json(recorded(station, number).to_dict())

    @router.put("/v1/parts/{number}/mark")
    def mark(number: int, opinion: Opinion, by: By) -> Response:
        """Record an operator's opinion of a part, and file its image for training. Answers with the part."""
        return file(number, opinion, by)

    @router.delete("/v1/parts/{number}/mark")
    def unmark(number: int, by: By) -> Response:
        """Withdraw the opinion and the filed image. Answers with the part."""
        return file(number, None, by)

    def relative(filed: FiledMark) -> FiledMark:
        return replace(filed, path=filed.path.relative_to(data))

    @router.get("/v1/marks")
    def unused() -> list[FiledMark]:
        """The filed images that no model has learned yet, oldest first."""
        return list(map(relative, unused_marks(data)))

    @router.get("/v1/marks/files/{path:path}")
    def fetch(path: str) -> Response:
        """A filed image, or the LabelMe file beside it."""
        parts = Path(path).parts
        if not parts or parts[0] not in FOLDERS.values() or ".." in parts or not (data / path).is_file():
            raise HTTPException(404, "no such file is filed; the operator may have changed that mark")
        return FileResponse(data / path)

    @router.post("/v1/marks/used", dependencies=[Depends(access.admit_engineer)], status_code=204)
    def used(learned: list[FiledMark]) -> None:
        """Set aside these entries of `/v1/marks`, unless the operator has changed them since."""
        try:
            mark_used(data, [each for each in unused_marks(data) if relative(each) in learned])
        except OSError as error:
            raise HTTPException(507, error.strerror) from None

    return router
