"""The `calibrate` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ncedge.cli.options import BackendName, BundlePath, Defects, MinRegion, OptionalGoodImages, Review
from ncedge.cli.output import plain, print_table
from ncedge.errors import UsageError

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
    from ncedge.calibration.recalibration import recalibrate
    from ncedge.calibration.stored_limits import set_limit
    from ncedge.calibration.trade_off import measure_trade_off
    from ncedge.datasets.layouts import find_defects, find_good_images
    from ncedge.export.copies import keeping_copies

    settings: dict[str, float | None] = {} if min_region is None else {"min_region": min_region}
    if review is not None:
        settings["review"] = review if 0 < review < 1 else None
    if false_reject is not None and not ((images or defects) and 0 < false_reject <= 0.5):
        raise UsageError("--false-reject needs good images, and a rate above 0 and at most 0.5")
    good = find_good_images(images or [])
    if defects:
        if settings or limit is not None:
            raise UsageError("--defects only recommends a limit; set it, and anything else, in a second command")
        _print_trade_off(measure_trade_off(bundle, good, find_defects(defects, good), backend, false_reject), bundle)
    elif limit is not None:
        if images or not limit > 0:
            raise UsageError("--limit takes a number and no images")
        with keeping_copies(bundle):
            set_limit(bundle, limit, settings)
        print(f"The limit of {bundle} is {limit:g} times the trained one")
    elif images or settings:
        with keeping_copies(bundle):
            changes = recalibrate(bundle, good, backend, false_reject, settings, force)
        for change in changes:
            print(plain(change))
        print(f"Updated {bundle}")
    else:
        raise UsageError("give good images, --defects, --limit, --review or --min-region")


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
