"""The commands that read a station's record."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ncedge.cli.output import print_json
from ncedge.cli.serving import DATA

Data = Annotated[Path, Argument(metavar="[DIR]", help="The station's --data folder.")]


def record(
    data: Data = DATA,
    serial: Annotated[str | None, Option(help="Only this serial number.")] = None,
    serial_contains: Annotated[
        str | None, Option(metavar="TEXT", help="Only serial numbers with this in them.")
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Such as 2026-03-01 or 2026-03-01T06:00.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only what came before this.")] = None,
    product: Annotated[str | None, Option(help="Only this bundle or product.")] = None,
    verdict: Annotated[list[str] | None, Option(help="Only this verdict. May be repeated.")] = None,
    defect: Annotated[str | None, Option(metavar="NAME", help="Only this kind of defect.")] = None,
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each part, with every view.")] = False,
) -> None:
    """Print a station's record of verdicts as CSV, or search it."""
    from ncedge.formats.record import RecordedPart
    from ncedge.formats.record_search import Search, blocks, csv_blocks
    from ncedge.formats.validation import as_option, checked

    asked = {"serial": serial, "since": since, "until": until, "product": product, "verdict": verdict or []}
    search = checked(Search, asked | {"serial_contains": serial_contains, "defect": defect}, place=as_option)
    if json:
        for rows in blocks(data, search):
            for row in rows:
                print_json(RecordedPart.from_row(row).to_dict())
        return
    for block in csv_blocks(data, search):
        sys.stdout.buffer.write(block.encode())


def audit(
    data: Data = DATA, json: Annotated[bool, Option("--json", help="Print a line of JSON for each entry.")] = False
) -> None:
    """Print who approved, loaded, selected or marked what at a station, as CSV."""
    from ncedge.formats.record_audit import audit_csv, find_events

    events = find_events(data)[::-1]
    if json:
        for event in events:
            print_json(event.to_dict())
        return
    sys.stdout.buffer.write(audit_csv(events).encode())


COMMANDS = (record, audit)
