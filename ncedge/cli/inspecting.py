"""The commands of a station."""

from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ncedge.cli.options import BackendName, BundlePath, Json, MinRegion, Precision, Review, Stall
from ncedge.cli.output import plain, print_json
from ncedge.progress import stderr

if TYPE_CHECKING:
    from ncedge.runtime.result import Result


def build(bundle: BundlePath, backend: BackendName = "auto", precision: Precision = "auto") -> None:
    """Build, check and cache the engine for this machine."""
    from ncedge.runtime import building
    from ncedge.runtime.bundle import Bundle

    print(building.build(Bundle.open(bundle), backend, precision))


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
    from ncedge.runtime.pipeline import Pipeline
    from ncedge.sources.opening import open_source
    from ncedge.sources.running import OverlayFolder, inspect_sources

    opened = [open_source(name, watch, stall) for name in sources]
    pictures, verdicts = overlays and OverlayFolder(overlays, opened), Counter[str]()
    pipeline = Pipeline(bundle, backend, precision, review, min_region)
    with closing(pipeline), closing(inspect_sources(pipeline, opened)) as outcomes:
        if not json:
            print("verdict  score      ms  source: reason")
        try:
            for frame, inspection in islice(outcomes, frames):
                result = inspection.result
                verdicts[result.verdict] += 1
                print_json(result.to_dict()) if json else _print_row(result)
                if pictures and result.verdict != "error":
                    pictures.add(frame, inspection)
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


COMMANDS = (build, run)
