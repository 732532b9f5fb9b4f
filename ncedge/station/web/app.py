"""The HTTP application, and who may use it. docs/station.md describes the routes."""

import secrets
from importlib.resources import files
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response

from ncedge import __version__
from ncedge.errors import NcedgeError
from ncedge.station.settings import is_loopback
from ncedge.station.station import Station
from ncedge.station.web import inspecting, marking, operating, tracing

_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'"


def create_app(station: Station) -> FastAPI:
    async def admit(request: Request) -> None:
        if token := station.settings.token:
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
    for module in (inspecting, operating, tracing, marking):
        app.include_router(module.routes(station), dependencies=[Depends(admit)])
    assets = files("ncedge.station.web")

    @app.exception_handler(NcedgeError)
    def unreadable_record(_: Request, error: NcedgeError) -> Response:
        return JSONResponse({"detail": str(error)}, 500)

    @app.get("/health")
    async def health() -> Response:
        """503 while there is a fault that stops verdicts. Needs no token."""
        stopped, faults = station.faults.stopping(), sorted(station.faults.by_kind())
        return JSONResponse({"status": "fault" if stopped else "ok", "faults": faults}, 503 if stopped else 200)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse((assets / "page.html").read_bytes(), headers={"Content-Security-Policy": _POLICY})

    @app.get("/page.js", include_in_schema=False)
    def script() -> Response:
        return Response((assets / "page.js").read_bytes(), media_type="text/javascript")

    return app
