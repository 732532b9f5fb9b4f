"""The commands of a station."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ncedge.cli.options import BackendName, BundlePath, Json, MinRegion, Precision, Review, Stall
from ncedge.cli.output import plain, print_json, print_table
from ncedge.display.scores import score_in_words
from ncedge.errors import UsageError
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
    from ncedge.sources.settings import CameraSettings

    opened = [
        open_source(CameraSettings(source=name or "."), stall, watch="all" if watch else None) for name in sources
    ]
    pictures, verdicts = overlays and OverlayFolder(overlays, opened), Counter[str]()
    pipeline = Pipeline(bundle, backend, precision, review, min_region)
    with closing(pipeline), closing(inspect_sources(pipeline, opened)) as outcomes:
        if not json:
            print(f"verdict {'score':>19}      ms  source: reason")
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
    score = score_in_words(result.score)
    print(
        f"{result.verdict:7} {score:>19} {result.latency_ms:7.1f}  {plain(result.source)}: {plain(result.reason)}",
        flush=True,
    )


def capture(
    source: Annotated[str, Argument(metavar="SOURCE", help="A station file, or a source as for `run`.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder that the images are added to.")],
    frames: Annotated[int, Option(min=1, help="Stop after this many parts.")] = 100,
    every: Annotated[float, Option(min=0, metavar="S", help="The time between two frames of a camera.")] = 1.0,
    ask: Annotated[bool, Option("--ask", help="Wait for the Enter key before each part.")] = False,
    stall: Stall = 10.0,
) -> None:
    """Save training images exactly as a station would see them."""
    from ncedge.sources import capturing
    from ncedge.sources.opening import open_source
    from ncedge.sources.settings import CameraSettings
    from ncedge.station.settings import from_file, is_station_file

    if is_station_file(Path(source)):
        described = {output / view: camera for view, camera in from_file(Path(source)).cameras.items() if camera.source}
    else:
        described = {output: CameraSettings(source=source or ".")}
    if not described:
        raise UsageError(f"{source} names no camera with a source")
    sources = {  # a hardware trigger needs no request: each pulse is a part
        folder: open_source(camera, stall, triggered=camera.software_triggered, watch="new", skip=output, trusting=True)
        for folder, camera in described.items()
    }
    paced, saved = all(each.live for each in sources.values()), 0
    try:
        for paths in capturing.capture(sources, islice(_turns(ask, every if paced else 0), frames), stall):
            saved += 1
            print(*map(plain, paths), sep="\n", flush=True)
    finally:
        stderr.print(f"Parts saved in {output}: {saved}")


def _turns(ask: bool, every_s: float) -> Iterator[None]:
    while True:
        if ask:
            stderr.print("Put a good part in place and press Enter, or end with Ctrl+D.")
            if not sys.stdin.readline():
                return
        began = time.monotonic()
        yield
        time.sleep(0 if ask else max(0, began + every_s - time.monotonic()))


def delay(
    source: Annotated[str, Argument(metavar="SOURCE", help="A network stream or a GStreamer pipeline.")],
    stall: Stall = 10.0,
) -> None:
    """Measure a stream's delay, by letting its camera film this terminal."""
    from ncedge.sources.delay import measure_delay
    from ncedge.sources.opening import open_source
    from ncedge.sources.settings import STREAM, CameraSettings

    if not STREAM.fullmatch(source):
        raise UsageError(f"{source} is no network stream or GStreamer pipeline, and other sources need no delay")
    if not stderr.is_terminal:
        raise UsageError("the camera has to film this command's terminal, so run it in one")
    stream = open_source(CameraSettings(source=source), stall, trusting=True)
    stderr.print("This window will flash for 30 seconds. Hold it still so that it fills the picture, and press Enter.")
    sys.stdin.readline()
    with stderr.screen() as screen:
        seconds = measure_delay(stream, lambda white: screen.update("", style="on #ffffff" if white else "on #000000"))
    print(f"delay: {seconds:g}")


def cameras(json: Json = False) -> None:
    """List the industrial cameras that are connected."""
    from ncedge.sources.genicam.link import Listing
    from ncedge.sources.opening import list_cameras

    found = list_cameras()
    if json:
        print_json([camera._asdict() for camera in found])
    elif found:
        print_table([Listing._fields, *found])
    else:
        stderr.print("No industrial camera was found.")


COMMANDS = (build, run, capture, delay, cameras)
