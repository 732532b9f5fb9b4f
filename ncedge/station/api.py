"""The HTTP interface. docs/station.md describes the routes."""

import asyncio
import json
import secrets
from importlib.resources import files
from ipaddress import ip_address
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from ncedge import __version__
from ncedge.errors import describe
from ncedge.formats.record import csv_blocks
from ncedge.sources.base import Frame
from ncedge.station.line import Station, picture
from ncedge.station.metrics import registry_of

_UPLOAD_S = 30
_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}, "required": True}
_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def create_app(station: Station, token: str | None, max_upload_bytes: int, queue: int) -> FastAPI:
    async def admit(request: Request) -> None:
        if token:
            given = request.headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(given, f"Bearer {token}".encode()):
                raise HTTPException(
                    401, "send the header `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
                )
            return
        # With no token, a web page that the operator happens to open must not reach the station.
        origin = request.headers.get("origin")
        if not is_loopback(request.url.hostname) or (origin and urlsplit(origin).netloc != request.url.netloc):
            raise HTTPException(403, "without a token, only this machine's own programs and page are served")

    app = FastAPI(title="ncedge station", version=__version__, docs_url=None, redoc_url=None)
    for router in (_inspection(station, max_upload_bytes, queue), _operation(station)):
        app.include_router(router, dependencies=[Depends(admit)])
    assets = files("ncedge.station")

    @app.get("/health")
    async def health() -> Response:
        """503 while there is a fault that stops verdicts. Needs no token."""
        faults = sorted(station.faults)
        stopped = bool({"camera", "backend", "record"}.intersection(faults))
        return JSONResponse({"status": "fault" if stopped else "ok", "faults": faults}, 503 if stopped else 200)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse((assets / "page.html").read_bytes(), headers={"Content-Security-Policy": _POLICY})

    @app.get("/page.js", include_in_schema=False)
    def script() -> Response:
        return Response((assets / "page.js").read_bytes(), media_type="text/javascript")

    return app


def _known(station: Station, bundle: str) -> str:
    if bundle not in station.pipelines:
        raise HTTPException(404, f"there is no such bundle; choose from {', '.join(station.pipelines)}")
    return bundle


def _inspection(station: Station, max_upload_bytes: int, queue: int) -> APIRouter:
    router, places = APIRouter(), asyncio.Semaphore(queue)
    too_large = f"an upload may have {max_upload_bytes} bytes at most"

    async def upload(request: Request) -> bytes:
        if int(request.headers.get("content-length", 0)) > max_upload_bytes:
            raise HTTPException(413, too_large)
        body = bytearray()
        async for block in request.stream():
            body += block
            if len(body) > max_upload_bytes:
                raise HTTPException(413, too_large)
        return bytes(body)

    @router.post("/v1/inspect", openapi_extra={"requestBody": _BODY})
    async def inspect(
        request: Request, source: Annotated[str, Query(max_length=1000)] = "", bundle: str | None = None
    ) -> Response:
        """Inspect the image file that is the body. The answer is the record of `ncedge run --json`."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "send the file itself as the body, as with `curl --data-binary @FILE`")
        if places.locked():
            raise HTTPException(503, "the queue is full", {"Retry-After": "1"})
        async with places:
            frame = Frame(source)  # the image was taken before its upload began
            try:
                data = await asyncio.wait_for(upload(request), _UPLOAD_S)
            except (asyncio.TimeoutError, ClientDisconnect):
                raise HTTPException(408, "the upload was not finished") from None
            frame = Frame(source, data, taken=frame.taken)
            entry = await asyncio.to_thread(station.inspect, frame, bundle and _known(station, bundle))
        status = 503 if entry.number is None else 422 if entry.result.verdict == "error" else 200
        return JSONResponse(entry.result.to_dict(), status, {"X-Result-Number": str(entry.number or "")})

    return router


def _operation(station: Station) -> APIRouter:
    router, registry = APIRouter(), registry_of(station)

    @router.get("/v1/status")
    async def status() -> Response:
        """What the operator page shows."""
        return Response(json.dumps(station.status()), media_type="application/json")

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @router.post("/v1/bundles/{name}/select")
    def select(name: str) -> dict[str, Any]:
        """Change product: inspect with this bundle from now on."""
        try:
            station.select(_known(station, name))
        except OSError as error:
            raise HTTPException(507, error.strerror) from None
        return {"bundle": name}

    @router.post("/v1/bundles/{name}/reload")
    def reload(name: str) -> dict[str, Any]:
        """Load the bundle's folder again. If that fails, the old bundle keeps running."""
        _known(station, name)
        try:
            station.reload(name)
        except Exception as error:
            raise HTTPException(409, f"the old bundle keeps running: {describe(error)}") from None
        return station.status()["bundles"][name]

    @router.get("/v1/latest.jpg")
    def latest() -> Response:
        """The latest frame, with its heatmap."""
        if not (entry := station.latest) or entry.result.verdict == "error":
            raise HTTPException(404, "there is no picture")
        return Response(picture(entry, 1000), media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    @router.get("/v1/rejects/{number}.jpg")
    def reject(number: int) -> Response:
        if not station.archive.overlay(number).is_file():
            raise HTTPException(404, "that image is not stored")
        return FileResponse(station.archive.overlay(number))

    @router.post("/v1/rejects/{number}/false")
    def false_reject(number: int) -> dict[str, Any]:
        """File a reject as a good part, for `ncedge update`."""
        try:
            path = station.file_false_reject(number)
        except OSError as error:
            raise HTTPException(507, error.strerror) from None
        if not path:
            raise HTTPException(404, "that image is not stored")
        return {"path": str(path)}

    @router.get("/v1/record.csv")
    def record() -> Response:
        return StreamingResponse(csv_blocks(station.folder), media_type="text/csv")

    return router
