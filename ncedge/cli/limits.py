"""The `calibrate` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import ncedge
from ncedge.cli.options import BackendName, BundlePath, Defects, MinRegion, OptionalGoodImages, Review
from ncedge.cli.output import plain, print_table

if TYPE_CHECKING:
    from ncedge.calibration.trade_off import TradeOff


def calibrate(
    bundle: BundlePath,
    images: OptionalGoodImages = None,
    false_reject: Annotated[
        float | None, Option(metavar="RATE", help="The share of good parts to reject. [default: as before]")
    ] = None,
    defects: Defects = None,
    limit: Annotated[
        float | None, Option(min=0.01, max=100, metavar="X", help="Make the limit this many times the trained one.")
    ] = None,
    review: Review = None,
    min_region: MinRegion = None,
    force: Annotated[bool, Option("--force", help="Use the images even if they look defective.")] = False,
    backend: BackendName = "auto",
) -> None:
    """Set limits from this station's good images or by hand, or weigh false rejects against escapes."""
    found = ncedge.calibrate(
        bundle,
        images or (),
        false_reject=false_reject,
        defects=defects or (),
        limit=limit,
        review=review,
        min_region=min_region,
        force=force,
        backend=backend,
    )
    if found.trade_off:
        _print_trade_off(found.trade_off, bundle)
    elif limit is not None:
        print(f"The limit of {bundle} is {limit:g} times the trained one")
    else:
        print(*map(plain, found.changes), f"Updated {bundle}", sep="\n")


def _print_trade_off(found: "TradeOff", bundle: Path) -> None:
    from ncedge.calibration.confidence import rate_bounds

    def cells(mistakes: int, images: int) -> tuple[str, str]:
        return f"{mistakes} of {images}", "{:.1%} to {:.1%}".format(*rate_bounds(mistakes, images))

    best, rows = found.recommended(), [("limit", "false rejects", "95% confidence", "escapes", "95% confidence", "")]
    for limit in found.limits():
        false_rejects, escapes = found.mistakes(limit)
        notes = ", ".join(note for note, marked in (("today", found.today), ("recommended", best)) if limit == marked)
        rows.append(
            (f"{limit:.3f}", *cells(false_rejects, len(found.good)), *cells(escapes, len(found.defective)), notes)
        )
    print_table(rows)
    print(f"\nThe recommended limit has the fewest escapes with at most {100 * found.allowance:g}% false rejects.")
    if best != found.today:
        print(plain(f"Nothing was changed. To set it: ncedge calibrate {shlex.quote(str(bundle))} --limit {best:g}"))


COMMANDS = (calibrate,)
