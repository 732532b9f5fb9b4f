"""Running a station's parts together."""

import asyncio
import logging
import socket
import threading
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import uvicorn

from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.sources.base import Source
from ncedge.station.api import create_app, is_loopback
from ncedge.station.line import Station
from ncedge.station.modbus import Handshake, start_modbus
from ncedge.station.mqtt import MqttOutput

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The options of `ncedge serve`."""

    host: str
    port: int
    token: str | None
    max_upload_bytes: int
    queue: int
    modbus: str | None  # [HOST:]PORT
    timeout_s: float
    hold_s: float
    mqtt: str | None

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not self.token:
            raise UsageError(f"serving on {self.host} needs a token; set NCEDGE_TOKEN or --token")
        if self.modbus and not self.modbus.rpartition(":")[2].isdecimal():
            raise UsageError("--modbus takes PORT or HOST:PORT")


async def serve(station: Station, source: Source | None, wiring: Wiring) -> None:
    """Serve until interrupted, then close everything."""
    async with AsyncExitStack() as stack:
        stack.callback(station.close)
        listener = stack.enter_context(_listen(wiring.host, wiring.port))
        app = create_app(station, wiring.token, wiring.max_upload_bytes, wiring.queue)
        station.source, handshake = source, None
        if wiring.modbus:
            host, _, port = wiring.modbus.rpartition(":")
            handshake = Handshake(station, wiring.timeout_s, wiring.hold_s)
            stack.push_async_callback((await start_modbus(handshake, host or "127.0.0.1", int(port))).shutdown)
        if wiring.mqtt:
            stack.callback(MqttOutput(station, wiring.mqtt).close)
        if source:
            wanted = handshake.wants if handshake else lambda _: True
            follower = threading.Thread(target=station.follow, args=(source, wanted), daemon=True)
            follower.start()
            stack.callback(follower.join, 10)
            stack.callback(source.close)

        log.info("Serving on http://%s:%d", *listener.getsockname()[:2])
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
        with suppress(asyncio.CancelledError):
            await uvicorn.Server(config).serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NcedgeError(f"cannot listen on {host}:{port}: {describe(error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
