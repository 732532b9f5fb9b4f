"""Inspecting sources from start to end."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

from ncedge.errors import UsageError
from ncedge.imaging.decoding import write_image
from ncedge.runtime.pipeline import Inspection, Pipeline, Prepared
from ncedge.sources.base import Frame, Source
from ncedge.sources.files import Files

Outcomes = Generator[tuple[Frame, Inspection], None, None]


def inspect_sources(pipeline: Pipeline, sources: Sequence[Source]) -> Outcomes:
    for source in sources:
        with closing(source):
            if isinstance(source, Files):
                yield from _reading_ahead(pipeline, iter(source))
                continue
            for frame in source:  # reading ahead of a camera would only make its frames older
                if not frame.is_sign_of_life:
                    yield frame, pipeline.finish([frame.prepared(pipeline)])[0]


def _reading_ahead(pipeline: Pipeline, frames: Iterator[Frame]) -> Outcomes:
    """Decode the next batch while the model runs this one."""

    def prepare() -> list[tuple[Frame, Prepared]]:
        return [(frame, frame.prepared(pipeline)) for frame in islice(frames, pipeline.bundle.manifest.batch)]

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(prepare)
        while batch := ahead.result():
            ahead = reader.submit(prepare)
            inspections = pipeline.finish([prepared for _, prepared in batch])
            yield from zip((frame for frame, _ in batch), inspections, strict=True)


class OverlayFolder:
    """Overlays laid out like their sources, so that equal names in different folders stay apart."""

    def __init__(self, folder: Path, sources: Sequence[Source]) -> None:
        paths = [Path(source.name).resolve() for source in sources if os.path.exists(source.name)]  # noqa: PTH110
        self._folder = folder
        self._root = os.path.commonpath([p if p.is_dir() else p.parent for p in paths]) if paths else ""
        for path in paths:
            if folder.resolve().is_relative_to(path):
                raise UsageError(f"overlays in {folder} would be inspected as images of {path}; put them elsewhere")

    def add(self, frame: Frame, inspection: Inspection) -> None:
        path = Path(frame.source)
        path = path.parent.resolve() / path.name
        inside = self._root and path.is_relative_to(self._root)
        name = path.relative_to(self._root) if inside else re.sub(r"\W+", "_", frame.source)[-150:]
        with frame.decoded() as pixels:
            write_image(self._folder / f"{name}.overlay.jpg", inspection.overlay(pixels))
