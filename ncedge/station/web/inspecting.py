"""The routes that ask for a verdict."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import Response
from starlette.requests import ClientDisconnect

from ncedge.formats.record import RecordedPart
from ncedge.sources.base import Frame
from ncedge.station.entries import Shot, error_result
from ncedge.station.parts import Evidence
from ncedge.station.station import Station
from ncedge.station.web.common import as_json, known

_UPLOAD_S = 30
_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}, "required": True}

Serial = Annotated[str, Query(max_length=200)]


def routes(station: Station) -> APIRouter:
    router, settings = APIRouter(), station.settings
    places, views = asyncio.Semaphore(settings.queue), list(settings.cameras)

    @router.post("/v1/inspect", openapi_extra={"requestBody": _BODY})
    async def inspect(
        request: Request,
        source: Annotated[str, Query(max_length=1000)] = "",
        bundle: str | None = None,
        serial: Serial = "",
        trigger: int | None = None,
        view: str | None = None,
    ) -> Response:
        """Inspect the image file that is the body. The answer is the record of `ncedge run --json`."""
        began = time.monotonic()  # the image was taken before its upload began
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "send the file itself as the body, as with `curl --data-binary @FILE`")
        if places.locked():
            raise HTTPException(503, "the queue is full", {"Retry-After": "1"})
        async with places:
            try:
                data = await asyncio.wait_for(_body(request, round(1e6 * settings.max_upload)), _UPLOAD_S)
            except (asyncio.TimeoutError, ClientDisconnect):
                raise HTTPException(408, "the upload was not finished") from None
            view = known("view", view or (views[0] if len(views) == 1 else ""), views)
            product = known("bundle", bundle, station.products.names) if bundle else None
            evidence = Evidence(began, serial.strip() or None, trigger, product)
            outcome = await asyncio.to_thread(station.upload, view, Frame(source, data, taken=began), evidence)
        if outcome is None:
            return as_json(error_result("no part is waiting for this image", source), 409)
        if isinstance(outcome, Shot):
            return as_json(outcome.inspection.result.to_dict(), 202)
        return _verdict(outcome.part, outcome.part.result)

    @router.post("/v1/trigger")
    async def trigger(serial: Serial = "", bundle: str | None = None) -> Response:
        """Judge the part that is before the cameras now. A `bundle` is selected first."""
        if settings.has_plc:
            raise HTTPException(409, "only the PLC triggers this station")
        product = known("bundle", bundle, station.products.names) if bundle else None
        verdict = station.trigger(station.handshake().trigger % 65535 + 1, serial.strip(), product)
        assert verdict
        part = (await asyncio.wrap_future(verdict)).part
        return _verdict(part, part.to_dict())

    return router


async def _body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"an upload may have {max_bytes} bytes at most")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > max_bytes:
            raise too_large
    return bytes(body)


def _verdict(part: RecordedPart, content: object) -> Response:
    status = 503 if part.number is None else 422 if part.verdict == "error" else 200
    return as_json(content, status, {"X-Result-Number": str(part.number or "")})
