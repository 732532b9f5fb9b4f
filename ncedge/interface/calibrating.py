"""Setting a bundle's limits."""

from dataclasses import dataclass, field
from pathlib import Path

from ncedge.calibration.recalibration import recalibrate
from ncedge.calibration.stored_limits import set_limit
from ncedge.calibration.trade_off import TradeOff, measure_trade_off
from ncedge.datasets.layouts import find_defects, find_good_images
from ncedge.errors import UsageError, plain_errors
from ncedge.export.copies import keeping_copies
from ncedge.interface.paths import FilePath, FilePaths, as_paths
from ncedge.runtime.bundle import Bundle


@dataclass(frozen=True)
class Limits:
    """What `calibrate` did or found."""

    factors: dict[str, float]  # each product's limit now, as a multiple of the trained one
    changes: list[str] = field(default_factory=list)  # what good images did to them, in sentences
    trade_off: TradeOff | None = None  # what other limits would cost, if defects were given


def calibrate(
    bundle: FilePath,
    images: FilePaths = (),
    *,
    false_reject: float | None = None,
    defects: FilePaths = (),
    limit: float | None = None,
    review: float | None = None,
    min_region: int | None = None,
    force: bool = False,
    backend: str = "auto",
) -> Limits:
    """Set a bundle's limits from new good images, or to `limit` times the trained ones. It needs no PyTorch.

    With `defects`, it changes nothing and weighs false rejects against escapes. The options are those of
    `ncedge calibrate`.

    Raises:
        NcedgeError: The options do not go together, or the images cannot give a limit. Nothing was changed.
    """
    folder, images, defects = Path(bundle), as_paths(images), as_paths(defects)
    settings = _settings(review, min_region)
    if false_reject is not None and not ((images or defects) and 0 < false_reject <= 0.5):
        raise UsageError("--false-reject needs good images, and a rate above 0 and at most 0.5")
    with plain_errors():
        good, changes, trade_off = find_good_images(images), [], None
        if defects:
            if settings or limit is not None:
                raise UsageError("--defects only recommends a limit; set it, and anything else, in a second command")
            trade_off = measure_trade_off(folder, good, find_defects(defects, good), backend, false_reject)
        elif limit is not None:
            if images or not 0.01 <= limit <= 100:
                raise UsageError("--limit takes a number from 0.01 to 100, and no images")
            with keeping_copies(folder):
                set_limit(folder, limit, settings)
        elif images or settings:
            with keeping_copies(folder):
                changes = recalibrate(folder, good, backend, false_reject, settings, force)
        else:
            raise UsageError("give good images, --defects, --limit, --review or --min-region")
        factors = {product.name: product.limit_factor for product in Bundle.open(folder).manifest.products}
    return Limits(factors, changes, trade_off)


def _settings(review: float | None, min_region: int | None) -> dict[str, float | None]:
    """The fields of the manifest that are to change."""
    if not 0 <= (review or 0) <= 1 or (min_region or 0) < 0:
        raise UsageError("--review takes a score from 0 to 1, and --min-region a number of pixels from 0")
    settings: dict[str, float | None] = {} if min_region is None else {"min_region": min_region}
    if review is not None:
        settings["review"] = review if 0 < review < 1 else None
    return settings
