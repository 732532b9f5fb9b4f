"""Saving frames exactly as a station would inspect them, to train on."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

from ncedge.errors import ImageError, NcedgeError
from ncedge.formats.storage import write_whole
from ncedge.imaging.decoding import suffix_of
from ncedge.sources.base import Frame, Source


def capture(sources: Mapping[Path, Source], turns: Iterable[object], patience_s: float) -> Iterator[list[Path]]:
    """At each turn, save one frame of each source in its folder, without loss. Ends when a source does."""
    with ExitStack() as stack:
        frames = {folder: iter(stack.enter_context(closing(source))) for folder, source in sources.items()}
        run = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
        for number, _ in enumerate(turns, 1):
            asked = time.monotonic()
            for source in sources.values():
                source.request(asked + patience_s)
            files = {folder: _next_file(sources[folder], frames[folder], asked) for folder in sources}
            if not all(files.values()):
                return
            paths = {folder / f"{run}-{number:05}{suffix_of(data)}": data for folder, data in files.items()}
            for path, data in paths.items():
                write_whole(path, data)
            yield list(paths)


def _next_file(source: Source, frames: Iterator[Frame], asked: float) -> bytes:
    """Of a live source, a frame that a trigger at `asked` would get. Empty once the source has ended."""
    for frame in frames:
        try:
            if frame.fault:
                raise ImageError(frame.fault)
            if frame.image is not None and (frame.taken >= asked or not source.live):
                frame.pixels()  # a file that does not decode is no training image
                return frame.data()
        except ImageError as error:
            raise NcedgeError(str(error) if frame.outage else f"{frame.source}: {error}") from None
    return b""
