"""The route by which an operator says that a reject was a good part."""

from typing import Any

from fastapi import APIRouter, HTTPException

from ncedge.formats.record import ONLY_VIEW
from ncedge.formats.storage import write_whole
from ncedge.station.station import Station
from ncedge.station.web.common import recorded


def routes(station: Station) -> APIRouter:
    router, archive = APIRouter(), station.archive

    @router.post("/v1/rejects/{number}/false")
    def false_reject(number: int) -> dict[str, Any]:
        """File a reject as a good part, for `ncedge update`."""
        part, filed = recorded(station, number), []
        for view in part.views:
            original = archive.picture(part, view.name, overlay=False)
            if original and view.result["verdict"] in ("reject", "review"):
                folder = archive.folder / "false-rejects" / part.bundle / ("" if view.name == ONLY_VIEW else view.name)
                try:
                    write_whole(folder / original.name, original.read_bytes())
                except OSError as error:
                    raise HTTPException(507, error.strerror) from None
                filed.append(str(folder / original.name))
        if not filed:
            raise HTTPException(404, "that image is not stored")
        archive.record.mark(number, "good")
        return {"path": filed[0]}

    return router
