"""The pictures of a part for the operator's page. A large frame is slow to draw, and must not hold the banner up."""

import base64
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from ncedge.errors import NcedgeError
from ncedge.formats.record import RecordedPart
from ncedge.imaging.decoding import encode_image
from ncedge.imaging.overlays import close_up
from ncedge.sources.base import Frame
from ncedge.station.archive import Archive
from ncedge.station.entries import Entry

_PICTURE = 800  # pixels
_PATIENCE_S = 0.4


def key_of(part: RecordedPart) -> str:
    return f"{part.number} {part.time}"


def close_up_of(part: RecordedPart, frame: Frame) -> bytes:
    """A JPEG file of the part's worst region. `frame` is of the view that decided."""
    with frame.decoded() as pixels:
        return encode_image(close_up(pixels, part.result["regions"][0]["box"], _PICTURE), ".jpg")


class Easel:
    """Draws one part at a time, once for all screens."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._painter, self._lock = archive, ThreadPoolExecutor(1), threading.Lock()
        self._key, self._drawing = "", Future[dict[str, Any]]()
        self._drawing.set_result({})

    def pictures(self, part: RecordedPart, entry: Entry | None) -> dict[str, Any] | None:
        """Data URLs of the `views` and of the `close_up`, or None if they are not ready in a moment."""
        wait([self._drawing], _PATIENCE_S)
        with self._lock:
            if self._key != key_of(part):
                if not self._drawing.done():
                    return None
                self._key, self._drawing = key_of(part), self._painter.submit(self._draw, part, entry)
            drawing = self._drawing
        return drawing.result() if wait([drawing], _PATIENCE_S).done else None

    def _draw(self, part: RecordedPart, entry: Entry | None) -> dict[str, Any]:
        """From memory if there is an entry, and otherwise as far as they are stored."""
        views, enlarged = {}, None
        with suppress(NcedgeError, OSError):  # the verdict must show even with no picture
            if entry:
                views = {view: shot.picture(_PICTURE) for view, shot in entry.shots.items()}
                frame = shot.frame if (shot := entry.shots.get(part.worst.name)) else None
            else:
                paths = {view.name: self._archive.picture(part, view.name) for view in part.views}
                views = {view: path.read_bytes() for view, path in paths.items() if path}
                frame = Frame("", path) if (path := self._archive.picture(part, overlay=False)) else None
            if frame and part.result["regions"]:
                enlarged = _as_url(close_up_of(part, frame))
        return {"views": {view: _as_url(data) for view, data in views.items()}, "close_up": enlarged}


def _as_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
