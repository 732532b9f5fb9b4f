"""The commands of a station on the line."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ncedge.cli.options import BackendName, MinRegion, Precision, Review, Stall
from ncedge.errors import UsageError, require

DATA = Path("ncedge-station")


def serve(
    context: Context,
    bundles: Annotated[
        list[Path],
        Argument(metavar="BUNDLE...", help="The first is in use until another is selected. Or one station file."),
    ],
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    token: Annotated[str | None, Option(envvar="NCEDGE_TOKEN", help="What clients must present.")] = None,
    tls: Annotated[
        bool | None, Option(help="HTTPS. It is on for any address but loopback.", show_default=False)
    ] = None,
    certificate: Annotated[Path | None, Option(metavar="PEM", help="For TLS, in place of a self-signed one.")] = None,
    key: Annotated[Path | None, Option(metavar="PEM", help="The certificate's key.")] = None,
    source: Annotated[list[str] | None, Option(help="A camera, stream, video or folder to watch.")] = None,
    delay: Annotated[float, Option(min=0, metavar="S", help="The source's delay, from `ncedge delay`.")] = 0,
    stall: Stall = 3.0,
    data: Annotated[Path, Option(metavar="DIR", help="Where the record and rejects go.")] = DATA,
    quota: Annotated[float, Option(min=0, metavar="MB", help="Disk space for rejected images.")] = 1000,
    max_upload: Annotated[float, Option(min=0, metavar="MB")] = 64,
    queue: Annotated[int, Option(min=1, help="Requests at once; more are refused.")] = 16,
    modbus: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve a PLC; loopback with no host.")] = None,
    modbus_allow: Annotated[
        list[str] | None, Option(metavar="ADDRESS", help="A PLC's address or network. May be repeated.")
    ] = None,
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
    """Run a station: HTTP, an operator page, cameras, a PLC and a record."""
    require("station")
    import asyncio

    from ncedge.station import server, settings

    # Only what was given, so that a default does not take the place of a station file's key.
    options = {
        name: value
        for name, value in context.params.items()
        if name not in ("bundles", "source", "delay")
        and getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
    }
    if len(source or ()) > 1:
        raise UsageError("--source takes one camera; describe several in a station file (see docs/station-file.md)")
    if not any(map(settings.is_station_file, bundles)):
        chosen = settings.from_bundles(bundles, source[0] if source else None, delay, **options)
    elif len(bundles) > 1 or source or delay:
        raise UsageError("a station file names its own bundles and cameras, so give it alone")
    else:
        paths = {name: Path(options[name]).absolute() for name in ("data", "certificate", "key") if name in options}
        chosen = settings.from_file(bundles[0], **options | paths)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn passes it on once it has stopped
    asyncio.run(server.serve(chosen))


COMMANDS = (serve,)
