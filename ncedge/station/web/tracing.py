"""The routes that read the record and the stored pictures."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, Response, StreamingResponse
from pydantic import Field

from ncedge.formats.record_audit import audit_csv, find_events
from ncedge.formats.record_search import Number, Search, csv_blocks, find_parts
from ncedge.station.station import Station
from ncedge.station.web.common import as_json, recorded


class Page(Search):
    limit: int = Field(100, ge=1, le=1000)


def routes(station: Station) -> APIRouter:
    router, archive = APIRouter(), station.archive

    def stored(number: int, view: str | None, overlay: bool) -> Response:
        if not (path := archive.picture(recorded(station, number), view, overlay)):
            raise HTTPException(404, "that image is not stored")
        return FileResponse(path)

    @router.get("/v1/record.csv")
    def record(search: Annotated[Search, Query()]) -> Response:
        """The rows that match, oldest first."""
        return StreamingResponse(csv_blocks(archive.folder, search), media_type="text/csv")

    @router.get("/v1/audit")
    def audit(limit: Annotated[int, Query(ge=1, le=1000)] = 100, before: Number | None = None) -> Response:
        """Who did what, newest first. For the next page, give the last entry's number as `before`."""
        return as_json([event.to_dict() for event in find_events(archive.folder, limit, before)])

    @router.get("/v1/audit.csv")
    def whole_audit() -> Response:
        """Oldest first."""
        return Response(audit_csv(reversed(find_events(archive.folder))), media_type="text/csv")

    @router.get("/v1/parts")
    def parts(page: Annotated[Page, Query()]) -> Response:
        """The rows that match, newest first. For the next page, give the last one's number as `before`."""
        return as_json([part.to_dict() for part in find_parts(archive.folder, page, page.limit)])

    @router.get("/v1/parts/{number}")
    def part(number: int) -> Response:
        return as_json(recorded(station, number).to_dict())

    @router.get("/v1/parts/{number}/overlay.jpg")
    def overlay(number: int, view: str | None = None) -> Response:
        """A view's stored heatmap picture; by default of the view that decided."""
        return stored(number, view, overlay=True)

    @router.get("/v1/parts/{number}/image")
    def image(number: int, view: str | None = None) -> Response:
        """A view's stored image, as it was inspected."""
        return stored(number, view, overlay=False)

    return router
