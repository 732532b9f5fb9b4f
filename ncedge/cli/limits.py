"""The `calibrate` command."""

from typing import Annotated

from typer import Option

from ncedge.cli.options import BackendName, BundlePath, MinRegion, OptionalGoodImages, Review
from ncedge.cli.output import plain
from ncedge.errors import UsageError


def calibrate(
    bundle: BundlePath,
    images: OptionalGoodImages = None,
    false_reject: Annotated[
        float | None, Option(metavar="RATE", help="The share of good parts to reject. [default: as before]")
    ] = None,
    limit: Annotated[
        float | None,
        Option(min=0.01, max=100, metavar="SCORE", help="Make this score, as `eval` gives it today, the limit."),
    ] = None,
    review: Review = None,
    min_region: MinRegion = None,
    backend: BackendName = "auto",
) -> None:
    """Set limits from this station's own good images, or store a review band or minimum region."""
    from ncedge.evaluation.recalibration import recalibrate
    from ncedge.evaluation.stored_limits import set_limit
    from ncedge.imaging.datasets import find_good_images

    settings: dict[str, float | None] = {} if min_region is None else {"min_region": min_region}
    if review is not None:
        settings["review"] = review if 0 < review < 1 else None
    if false_reject is not None and not (images and 0 < false_reject <= 0.5):
        raise UsageError("--false-reject needs good images, and a rate above 0 and at most 0.5")
    if limit is not None:
        if images or not limit > 0:
            raise UsageError("--limit takes a score and no images")
        set_limit(bundle, limit, settings)
        print(f"Updated {bundle}: what scored {limit:g} now scores 1")
        return
    if not images and not settings:
        raise UsageError("give good images, --limit, --review or --min-region")
    for change in recalibrate(bundle, find_good_images(images or []), backend, false_reject, settings):
        print(plain(change))
    print(f"Updated {bundle}")


COMMANDS = (calibrate,)
