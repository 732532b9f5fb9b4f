"""Image files and videos, from first frame to last."""

from collections.abc import Iterator
from pathlib import Path

from ncedge.datasets.folders import find_images, is_video_name
from ncedge.errors import ImageError
from ncedge.sources.base import Frame, Source
from ncedge.sources.writers import is_being_written


class Files(Source):
    """A file, or those of a folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.paths = find_images([path], videos=True)

    def __iter__(self) -> Iterator[Frame]:
        for path in self.paths:
            for frame in _frames_of(path):
                if self._closed.is_set():
                    return
                yield frame


def _frames_of(path: Path) -> Iterator[Frame]:
    if is_being_written(path):
        yield Frame(str(path), fault="the file is still being written")
    elif is_video_name(path):
        from ncedge.sources.video_file import read_video

        try:
            yield from (Frame(f"{path}#{number}", pixels) for number, pixels in enumerate(read_video(path)))
        except ImageError as error:
            yield Frame(str(path), fault=str(error), outage=True)
    else:
        yield Frame(str(path), path)
