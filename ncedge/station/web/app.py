"""The HTTP application. docs/station.md describes the routes."""

from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from ncedge import __version__
from ncedge.errors import NcedgeError
from ncedge.station.station import Station
from ncedge.station.web import inspecting, marking, operating, screen, sending, tracing
from ncedge.station.web.access import Access
from ncedge.station.web.banner import Banner

_PAGE = Path(__file__).with_name("page")
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src blob: data:; connect-src 'self'"


def create_app(station: Station) -> FastAPI:
    app = FastAPI(title="ncedge station", version=__version__, docs_url=None, redoc_url=None)
    banner, access = Banner(station), Access(station.settings)
    for router in (inspecting.routes(station), operating.routes(station, access)):
        app.include_router(router, dependencies=[Depends(banner.watch), Depends(access.admit)])
    for router in (
        tracing.routes(station),
        marking.routes(station, access),
        sending.routes(station, access),
        screen.routes(station, banner),
    ):
        app.include_router(router, dependencies=[Depends(access.admit)])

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
        return FileResponse(
            _PAGE / "index.html", headers={"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
        )

    app.mount("/page", _FreshFiles(directory=_PAGE, packages=[("ncedge.display", "scripts")]))
    return app


class _FreshFiles(StaticFiles):
    """A panel's browser must not keep an older release's scripts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response
