"""The routes that only the operator's page uses. They may change with any release."""

import base64
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache, partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response

from ncedge.errors import NcedgeError
from ncedge.formats.record import RecordedPart, timestamp
from ncedge.formats.record_search import Moment, Search, find_parts
from ncedge.imaging.decoding import decoded, encode_image, read_bytes
from ncedge.imaging.overlays import overlay
from ncedge.station.entries import Entry
from ncedge.station.station import Station
from ncedge.station.web.banner import Banner
from ncedge.station.web.common import as_json, recorded
from ncedge.station.web.status import describe_product
from ncedge.station.web.tally import Tally

_PICTURE = 800  # pixels


def routes(station: Station, banner: Banner) -> APIRouter:
    router, archive, products = APIRouter(prefix="/screen", include_in_schema=False), station.archive, station.products
    tally_since = lru_cache(8)(partial(Tally, archive))

    @router.get("/now")
    def now(shown: str = "") -> Response:
        """The banner with the last part. Its pictures come in the same answer, unless `shown` is that part's key."""
        entry = station.latest
        part = entry.part if entry and entry.part.kind == "part" else _last_part(station)
        key = f"{part.number} {part.time}" if part else ""
        pictures = _pictures(station, part, entry) if part and key != shown else None
        word, reason = banner.over(entry)  # after the drawing, which takes time
        return as_json(
            {
                "word": word,
                "reason": reason,
                "part": part and part.to_dict(),
                "key": key,
                "pictures": pictures,
                "product": products.selected,
                "products": products.names,
                "bundle": describe_product(products, products.selected),
                "faults": station.faults.by_kind(),
                "drift": products.drift,
                "dropped": station.dropped,
            }
        )

    @router.get("/counts")
    def counts(since: Annotated[Moment | None, Query()] = None) -> Response:
        """By default since the station's midnight."""
        since = since or timestamp(datetime.combine(datetime.now(), time.min))
        return as_json({"since": since, "products": tally_since(since).by_product()})

    @router.get("/parts/{number}/plain.jpg")
    def plain(number: int, view: str) -> Response:
        """A stored image without its heatmap, in a format that a browser opens."""
        if not (path := archive.picture(recorded(station, number), view, overlay=False)):
            raise HTTPException(404, "that image is not stored")
        with decoded(read_bytes(path)) as pixels:
            return Response(encode_image(overlay(pixels, None, (), ()), ".jpg"), media_type="image/jpeg")

    return router


def _last_part(station: Station) -> RecordedPart | None:
    with suppress(NcedgeError):  # the fault must show even if the record cannot be read
        return next(iter(find_parts(station.archive.folder, Search(kind="part"), 1)), None)
    return None


def _pictures(station: Station, part: RecordedPart, entry: Entry | None) -> dict[str, str]:
    """By view, as data URLs: from memory if the part is the entry's, and otherwise as far as they are stored."""
    if entry and entry.part is part:
        files = {view: shot.picture(_PICTURE) for view, shot in entry.shots.items()}
    else:
        paths = {view.name: station.archive.picture(part, view.name) for view in part.views}
        files = {view: path.read_bytes() for view, path in paths.items() if path}
    return {view: f"data:image/jpeg;base64,{base64.b64encode(data).decode()}" for view, data in files.items()}
