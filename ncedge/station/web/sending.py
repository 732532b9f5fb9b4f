"""The routes by which an engineer changes a running station's bundle."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request

from ncedge.errors import describe
from ncedge.formats.record_audit import Actor
from ncedge.station.shelf import NoRoom, Slot
from ncedge.station.station import Station
from ncedge.station.web.access import Access
from ncedge.station.web.common import known
from ncedge.station.web.status import describe_product

_BODY = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}, "required": True}


def routes(station: Station, access: Access) -> APIRouter:
    router, products = APIRouter(dependencies=[Depends(access.admit_engineer)]), station.products
    views = list(station.settings.cameras)

    def slot_of(name: str, view: str | None = None) -> Slot:
        return known("bundle", name, products.names), known("view", view or ("" if views[1:] else views[0]), views)

    Asked = Annotated[Slot, Depends(slot_of)]
    By = Annotated[Actor, Depends(access.actor)]

    @router.put("/v1/bundles/{name}", openapi_extra={"requestBody": _BODY})
    async def send(request: Request, slot: Asked, by: By) -> dict[str, Any]:
        """Run the bundle in the zip file that is the body. The old one answers until the new one has proved itself."""
        if "content-length" not in request.headers:
            raise HTTPException(411, "send the header `Content-Length`")
        with _refusing():
            products.shelf.need_room(2 * int(request.headers["content-length"]))  # packed and unpacked
            with tempfile.TemporaryFile(dir=products.shelf.folder) as packed:
                async for block in request.stream():
                    await asyncio.to_thread(packed.write, block)
                await asyncio.to_thread(products.take, slot, packed, by)
        return describe_product(products, slot[0])

    @router.post("/v1/bundles/{name}/rollback")
    def roll_back(slot: Asked, by: By) -> dict[str, Any]:
        """Go back to the bundle that ran before."""
        with _refusing():
            products.roll_back(slot, by)
        return describe_product(products, slot[0])

    return router


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        status = 507 if isinstance(error, (NoRoom, OSError)) else 409
        raise HTTPException(status, f"the old bundle keeps running: {describe(error)}") from None
