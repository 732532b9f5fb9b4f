"""The commands of a station."""

from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ncedge.cli.options import BackendName, BundlePath, Json, MinRegion, OptionalGoodImages, Precision, Review, Stall
from ncedge.cli.output import plain, print_json
from ncedge.errors import UsageError
from ncedge.progress import stderr

if TYPE_CHECKING:
    from ncedge.runtime.result import Result


def build(bundle: BundlePath, backend: BackendName = "auto", precision: Precision = "auto") -> None:
    """Build, check and cache the engine for this machine."""
    from ncedge.runtime import building
    from ncedge.runtime.bundle import Bundle

    print(building.build(Bundle.open(bundle), backend, precision))


def calibrate(
    bundle: BundlePath,
    images: OptionalGoodImages = None,
    false_reject: Annotated[
        float | None, Option(metavar="RATE", help="The share of good parts to reject. [default: as before]")
    ] = None,
    review: Review = None,
    min_region: MinRegion = None,
    backend: BackendName = "auto",
) -> None:
    """Set limits from this station's own good images, or store a review band or minimum region."""
    from ncedge.evaluation.datasets import find_good_images
    from ncedge.runtime.recalibration import recalibrate

    settings: dict[str, float | None] = {} if min_region is None else {"min_region": min_region}
    if review is not None:
        settings["review"] = review if 0 < review < 1 else None
    if false_reject is not None and not (images and 0 < false_reject <= 0.5):
        raise UsageError("--false-reject needs good images, and a rate above 0 and at most 0.5")
    if not images and not settings:
        raise UsageError("give good images, --review or --min-region")
    for change in recalibrate(bundle, find_good_images(images or []), backend, false_reject, settings):
        print(plain(change))
    print(f"Updated {bundle}")


def run(
    bundle: BundlePath,
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...", help="Images, folders, videos, a camera's number, a URL or a GStreamer pipeline."
        ),
    ],
    json: Json = False,
    overlays: Annotated[Path | None, Option(metavar="DIR", help="Write a heatmap picture per image.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep watching a folder for new files.")] = False,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many.")] = None,
    stall: Stall = 3.0,
    backend: BackendName = "auto",
    precision: Precision = "auto",
    review: Review = None,
    min_region: MinRegion = None,
) -> None:
    """Inspect images, videos or a camera."""
    from ncedge.runtime.inspector import Inspector
    from ncedge.runtime.overlays import OverlayFolder
    from ncedge.runtime.running import inspect_sources
    from ncedge.runtime.sources import open_source

    opened = [open_source(name, watch, stall) for name in sources]
    pictures, verdicts = overlays and OverlayFolder(overlays, opened), Counter[str]()
    inspector = Inspector(bundle, backend, precision=precision, review=review, min_region=min_region)
    with inspector, closing(inspect_sources(inspector, opened)) as outcomes:
        if not json:
            print("verdict  score      ms  source: reason")
        try:
            for frame, result in islice(outcomes, frames):
                verdicts[result.verdict] += 1
                print_json(result.to_dict()) if json else _print_row(result)
                if pictures and result.verdict != "error":
                    pictures.add(frame, result)
        finally:
            dropped = Counter(dropped=sum(source.dropped for source in opened))
            stderr.print(", ".join(f"{count} {what}" for what, count in (verdicts + dropped).most_common()))
    raise typer.Exit(1 if verdicts["error"] else 0)


def _print_row(result: "Result") -> None:
    score = "" if result.score is None else f"{result.score:.2f}"
    print(
        f"{result.verdict:7} {score:>6} {result.latency_ms:7.1f}  {plain(result.source)}: {plain(result.reason)}",
        flush=True,
    )
