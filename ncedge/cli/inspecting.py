"""The commands of a station."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ncedge.cli.options import BackendName, BundlePath, Json, MinRegion, Precision, Review
from ncedge.cli.output import plain, print_json
from ncedge.progress import stderr


def build(bundle: BundlePath, backend: BackendName = "auto", precision: Precision = "auto") -> None:
    """Build, check and cache the engine for this machine."""
    from ncedge.runtime import building
    from ncedge.runtime.bundle import Bundle

    print(building.build(Bundle.open(bundle), backend, precision))


def run(
    bundle: BundlePath,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Image files, or folders of them.")],
    json: Json = False,
    overlays: Annotated[Path | None, Option(metavar="DIR", help="Write a heatmap picture per image.")] = None,
    backend: BackendName = "auto",
    precision: Precision = "auto",
    review: Review = None,
    min_region: MinRegion = None,
) -> None:
    """Inspect images."""
    from ncedge.runtime.images import find_images, read_image, write_image
    from ncedge.runtime.inspector import Inspector
    from ncedge.runtime.overlays import overlay

    paths = find_images(sources)
    common = Path(os.path.commonpath([path.resolve().parent for path in paths]))
    verdicts: Counter[str] = Counter()
    with Inspector(bundle, backend, precision=precision, review=review, min_region=min_region) as inspector:
        width = min(60, max(len(str(path)) for path in paths))
        if not json:
            print(f"{'source':{width}}  verdict  score      ms  reason")
        for path in paths:
            result = inspector.inspect(path)
            verdicts[result.verdict] += 1
            if json:
                print_json(result.to_dict())
            else:
                score = "" if result.score is None else f"{result.score:.2f}"
                print(f"{plain(path):{width}}  {result.verdict:7} {score:>6} {result.latency_ms:7.1f}  {plain(result.reason)}")
            if overlays and result.verdict != "error":
                name = f"{path.resolve().relative_to(common)}.overlay.jpg"
                write_image(overlays / name, overlay(read_image(path), result))
    stderr.print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    raise typer.Exit(1 if verdicts["error"] else 0)
