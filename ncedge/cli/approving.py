"""The commands that take a bundle to the line."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ncedge
from ncedge.cli.options import BackendName, BundlePath
from ncedge.cli.output import plain
from ncedge.errors import UsageError

By = Annotated[str, Option(metavar="NAME", help="Your name, for the audit trail.")]


def approve(
    bundle: BundlePath,
    by: By,
    good: Annotated[list[Path] | None, Option(metavar="PATH", help="Images of good master parts. Repeatable.")] = None,
    bad: Annotated[list[Path] | None, Option(metavar="PATH", help="Images of bad master parts. Repeatable.")] = None,
    backend: BackendName = "auto",
) -> None:
    """Approve a bundle and its limit, if it judges its master parts rightly."""
    approval = ncedge.approve(bundle, by, good=good or None, bad=bad or None, backend=backend)
    print(plain(f"{bundle} is approved by {approval.by}"))


def send(
    station: Annotated[str, Argument(metavar="STATION", help="Its address, such as 192.168.0.20:8000.")],
    by: By,
    token: Annotated[str, Option(envvar="NCEDGE_ENGINEER_TOKEN", help="The station's token for engineers.")],
    bundle: Annotated[Path | None, Argument(metavar="[BUNDLE]", help="The bundle to run there.")] = None,
    rollback: Annotated[bool, Option("--rollback", help="Go back to the bundle before instead.")] = False,
    product: Annotated[str | None, Option(help="Which one, if the station has several.")] = None,
    view: Annotated[str | None, Option(help="Which one, if the product has several.")] = None,
    certificate: Annotated[Path | None, Option(metavar="PEM", help="The station's, for HTTPS.")] = None,
) -> None:
    """Send a bundle to a running station, or go back to the one before. The line does not stop."""
    if bool(bundle) == rollback:
        raise UsageError("give either a bundle or --rollback")
    client = ncedge.StationClient(station, token, by=by, certificate=certificate)
    if bundle:
        client.send(bundle, product, view)
    else:
        client.roll_back(product, view)
    print(plain(f"The station runs {bundle or 'the bundle before'}"))


COMMANDS = (approve, send)
