"""Running a station with its cameras and its connections."""

import asyncio
import logging
import os
import socket
from contextlib import AsyncExitStack, suppress
from datetime import datetime

import uvicorn

from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.record_search import Search, find_parts
from ncedge.sources.opening import open_source
from ncedge.station.certificates import for_tls
from ncedge.station.mqtt import MqttOutput
from ncedge.station.plc.connecting import connected, require_extras
from ncedge.station.settings import Settings, is_loopback
from ncedge.station.station import Station
from ncedge.station.supervisor import Supervisor
from ncedge.station.web.app import create_app

log = logging.getLogger(__name__)

_WATCH_S = 0.1
_FAREWELL_S = 3.0  # for the PLC, the broker and the page to hear of a fatal fault


async def serve(settings: Settings) -> None:
    """Serve until interrupted, then close everything."""
    require_token(settings)
    require_extras(settings)
    async with AsyncExitStack() as stack:
        sources = {
            view: open_source(camera, settings.stall, triggered=settings.triggered, watch="new", skip=settings.data)
            for view, camera in settings.cameras.items()
            if camera.source
        }
        station = Station(settings)
        stack.callback(station.close)
        station.sources = sources
        certificate, key = for_tls(settings) if settings.uses_tls else (None, None)
        listener = stack.enter_context(listen(settings.host, settings.port))
        app = create_app(station)
        _report_missed_files(station)
        if settings.mqtt:
            stack.callback(MqttOutput(station, settings.mqtt).close)
        supervisor = Supervisor(station)
        stack.callback(supervisor.close)
        stack.callback(asyncio.create_task(_watch(station, supervisor)).cancel)
        await stack.enter_async_context(connected(station))

        log.info("Serving on %s://%s:%d", "https" if key else "http", *listener.getsockname()[:2])
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=5,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        with suppress(asyncio.CancelledError):
            await uvicorn.Server(config).serve([listener])


def require_token(settings: Settings) -> None:
    if not is_loopback(settings.host) and not settings.token:
        raise UsageError(f"serving on {settings.host} needs a token; set NCEDGE_TOKEN or --token")


def _report_missed_files(station: Station) -> None:
    for last in find_parts(station.archive.folder, Search(), 1):
        for source in station.sources.values():
            if missed := source.passed_over_since(datetime.fromisoformat(last.time).timestamp()):
                station.report(
                    f"images that came while the station was down, and were not inspected: {missed}", source.name
                )


async def _watch(station: Station, supervisor: Supervisor) -> None:
    """End the process after a fault that only a new one can mend, so that its service restarts it."""
    while not station.faults.fatal:
        supervisor.check_for_hangs()
        await asyncio.sleep(_WATCH_S)
    asyncio.get_running_loop().run_in_executor(None, station.archive.note_last_number)
    await asyncio.sleep(_FAREWELL_S)
    log.error("error: %s; the station stops, so that it can be started afresh", station.faults.fatal)
    os._exit(1)  # an orderly end would wait for the thread that hangs


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NcedgeError(f"cannot listen on {host}:{port}: {describe(error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
