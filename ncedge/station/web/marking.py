"""The routes by which an operator says that a part was in truth good, or defective."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException
from fastapi.responses import Response

from ncedge.formats.record import Mark
from ncedge.station.marks import CannotMark, Marks, NotStored
from ncedge.station.station import Station
from ncedge.station.web.common import as_json, recorded


def routes(station: Station) -> APIRouter:
    router, marks = APIRouter(), Marks(station.archive)

    def file(number: int, mark: Mark | None, view: str | None = None) -> None:
        try:
            marks.set(recorded(station, number), mark, view)
        except CannotMark as error:
            raise HTTPException(404 if isinstance(error, NotStored) else 409, str(error)) from None
        except OSError as error:
            raise HTTPException(507, error.strerror) from None

    @router.put("/v1/parts/{number}/mark")
    def mark(number: int, mark: Annotated[Mark, Body()], view: Annotated[str | None, Body()] = None) -> Response:
        """Record an operator's opinion of a part, and file its image for `ncedge update`. Answers with the part."""
        file(number, mark, view)
        return as_json(recorded(station, number).to_dict())

    @router.delete("/v1/parts/{number}/mark")
    def unmark(number: int) -> Response:
        """Withdraw the opinion and the filed image. Answers with the part."""
        file(number, None)
        return as_json(recorded(station, number).to_dict())

    return router
