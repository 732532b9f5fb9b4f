"""Inspecting sources from start to end."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

from ncedge.runtime.inspector import Inspector
from ncedge.runtime.result import Result
from ncedge.runtime.sources import Files, Frame, Source, Video

Outcomes = Generator[tuple[Frame, Result], None, None]


def inspect_sources(inspector: Inspector, sources: Sequence[Source]) -> Outcomes:
    for source in sources:
        with closing(source):
            if isinstance(source, (Files, Video)):
                yield from _reading_ahead(inspector, iter(source))
                continue
            for frame in source:  # reading ahead of a camera would only make its frames older
                if frame.image is not None or frame.fault:
                    yield frame, inspector._finish([inspector._prepare(frame)])[0]


def _reading_ahead(inspector: Inspector, frames: Iterator[Frame]) -> Outcomes:
    """Decode the next batch while the model runs this one."""

    def prepare() -> list:
        return [(frame, inspector._prepare(frame)) for frame in islice(frames, inspector._bundle.manifest.batch)]

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(prepare)
        while batch := ahead.result():
            ahead = reader.submit(prepare)
            results = inspector._finish([job for _, job in batch])
            yield from zip((frame for frame, _ in batch), results, strict=True)
