"""The commands of a station on the line."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ncedge.cli.options import BackendName, MinRegion, Precision, Review, Stall
from ncedge.errors import require

_DATA = Path("ncedge-station")


def serve(
    bundles: Annotated[
        list[Path], Argument(metavar="BUNDLE...", help="The first is in use until another is selected.")
    ],
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    token: Annotated[str | None, Option(envvar="NCEDGE_TOKEN", help="What clients must present.")] = None,
    source: Annotated[str | None, Option(help="A camera, stream, video or folder to watch.")] = None,
    stall: Stall = 3.0,
    data: Annotated[Path, Option(metavar="DIR", help="Where the record and rejects go.")] = _DATA,
    quota: Annotated[float, Option(min=0, metavar="MB", help="Disk space for rejected images.")] = 1000,
    max_upload: Annotated[float, Option(min=0, metavar="MB")] = 64,
    queue: Annotated[int, Option(min=1, help="Requests at once; more are refused.")] = 16,
    modbus: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve a PLC; loopback with no host.")] = None,
    timeout: Annotated[float, Option(min=0, metavar="S", help="A PLC's trigger fails after this.")] = 2.0,
    hold: Annotated[float, Option(min=0, metavar="S", help="A PLC can read a verdict for this long.")] = 5.0,
    mqtt: Annotated[
        str | None, Option(envvar="NCEDGE_MQTT", metavar="URL", help="mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]")
    ] = None,
    backend: BackendName = "auto",
    precision: Precision = "auto",
    review: Review = None,
    min_region: MinRegion = None,
) -> None:
    """Run a station: HTTP, an operator page, a camera, a PLC and a record."""
    require("station")
    import asyncio

    from ncedge.runtime.pipeline import Pipeline
    from ncedge.sources.opening import open_source
    from ncedge.station import server
    from ncedge.station.line import Station

    wiring = server.Wiring(
        host=host,
        port=port,
        token=token,
        max_upload_bytes=round(1e6 * max_upload),
        queue=queue,
        modbus=modbus,
        timeout_s=timeout,
        hold_s=hold,
        mqtt=mqtt,
    )
    frames = open_source(source, watch=True, stall_s=stall, include_existing=False) if source else None
    station = Station(
        bundles, data, round(1e6 * quota), lambda bundle: Pipeline(bundle, backend, precision, review, min_region)
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn passes it on once it has stopped
    asyncio.run(server.serve(station, frames, wiring))


def record(data: Annotated[Path, Argument(metavar="[DIR]", help="The station's --data folder.")] = _DATA) -> None:
    """Print a station's record of verdicts as CSV."""
    from ncedge.formats.record import csv_blocks

    for block in csv_blocks(data):
        sys.stdout.buffer.write(block.encode())


COMMANDS = (serve, record)
