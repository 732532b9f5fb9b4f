"""The routes that only the operator's page uses. They may change with any release."""

from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response

from ncedge.errors import NcedgeError
from ncedge.formats.record import RecordedPart, timestamp
from ncedge.formats.record_search import Moment, Search, find_parts, marked_defects
from ncedge.imaging.decoding import decoded, encode_image, read_bytes
from ncedge.imaging.overlays import overlay
from ncedge.sources.base import Frame
from ncedge.station.station import Station
from ncedge.station.web.banner import Banner
from ncedge.station.web.common import as_json, recorded
from ncedge.station.web.easel import Easel, close_up_of, key_of
from ncedge.station.web.status import describe_product
from ncedge.station.web.tally import Tally


def routes(station: Station, banner: Banner) -> APIRouter:
    router, archive, products = APIRouter(prefix="/screen", include_in_schema=False), station.archive, station.products
    tally_since, easel = lru_cache(8)(partial(Tally, archive)), Easel(archive)

    def original(part: RecordedPart, view: str | None = None) -> Path:
        if not (path := archive.picture(part, view, overlay=False)):
            raise HTTPException(404, "that image is not stored")
        return path

    @router.get("/now")
    def now(shown: str = "") -> Response:
        """The banner with the last part. Its pictures come along once they are drawn, unless `shown` is its key."""
        entry = banner.newest
        part = entry.part if entry else _last_part(station)
        key = key_of(part) if part else ""
        pictures = easel.pictures(part, entry) if part and key != shown else None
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
                "masters": station.masters.state(),
            }
        )

    @router.get("/counts")
    def counts(since: Annotated[Moment | None, Query()] = None) -> Response:
        """By default since the station's midnight."""
        since = since or timestamp(datetime.combine(datetime.now(), time.min))
        return as_json({"since": since, "products": tally_since(since).by_product()})

    @router.get("/defects")
    def defects(product: str) -> Response:
        """The names to offer: those that were taught, and then those that operators have given."""
        manifests = products.manifests(product).values() if product in products.names else ()
        names: dict[str, str] = {}
        for name in (*(kind for each in manifests for kind in each.kinds), *marked_defects(archive.folder, product)):
            names.setdefault(name.casefold(), name)
        return as_json(list(names.values()))

    @router.get("/parts/{number}/size")
    def size(number: int, view: str) -> Response:
        """The width and height of a stored image, which its pictures do not have."""
        with decoded(read_bytes(original(recorded(station, number), view))) as pixels:
            return as_json(pixels.shape[1::-1])

    @router.get("/parts/{number}/plain.jpg")
    def plain(number: int, view: str) -> Response:
        """A stored image without its heatmap, in a format that a browser opens."""
        with decoded(read_bytes(original(recorded(station, number), view))) as pixels:
            return Response(encode_image(overlay(pixels, None, (), ()), ".jpg"), media_type="image/jpeg")

    @router.get("/parts/{number}/close-up.jpg")
    def enlarged(number: int) -> Response:
        part = recorded(station, number)
        if not part.result["regions"]:
            raise HTTPException(404, "that part has no region")
        return Response(close_up_of(part, Frame("", original(part))), media_type="image/jpeg")

    return router


def _last_part(station: Station) -> RecordedPart | None:
    with suppress(NcedgeError):  # the fault must show even if the record cannot be read
        return next(iter(find_parts(station.archive.folder, Search(kind="part"), 1)), None)
    return None
