"""An operator's marks: in the record, and as images in the folders that `ncedge update` reads."""

import threading
from contextlib import ExitStack
from pathlib import Path

from ncedge.errors import NcedgeError
from ncedge.formats.record import ONLY_VIEW, Mark, RecordedPart
from ncedge.formats.storage import write_whole
from ncedge.station.archive import Archive

FOLDERS: dict[Mark, str] = {"good": "false-rejects", "defect": "defects"}


class CannotMark(NcedgeError):
    """The part is not one that a model could learn from."""


class NotStored(CannotMark):
    pass


class Marks:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._lock = archive, threading.Lock()

    def set(self, part: RecordedPart, mark: Mark | None, view: str | None = None) -> list[Path]:
        """Mark a part, or with None undo that. Returns its filed images: one for each view that did not pass.

        A part that passed and is marked as a defect is an escape, and only the `view` that shows it is filed.
        """
        assert part.number
        escaped = part.verdict == "pass"
        views = [] if not mark else [_view_of_escape(part, mark, view)] if escaped else _failed_views(part)
        with self._lock:
            former = {each.name: self._filed(part, each.name) for each in part.views}
            if escaped:  # it may be found long after its picture has gone, and still belongs in the record
                views = [name for name in views if former[name] or self._archive.picture(part, name, overlay=False)]
            with ExitStack() as undo:  # an image is filed only if the record says so
                filed = [self._file(part, name, mark, former[name], undo) for name in views if mark]
                self._archive.record.mark(part.number, mark)
                undo.pop_all()
            for path in {path for copies in former.values() for path in copies}.difference(filed):
                path.unlink(missing_ok=True)
        return filed

    def _folder(self, part: RecordedPart, view: str, mark: Mark) -> Path:
        return self._archive.folder / FOLDERS[mark] / part.bundle / ("" if view == ONLY_VIEW else view)

    def _filed(self, part: RecordedPart, view: str) -> list[Path]:
        return [path for mark in FOLDERS for path in self._folder(part, view, mark).glob(f"{part.number:010}.*")]

    def _file(self, part: RecordedPart, view: str, mark: Mark, copies: list[Path], undo: ExitStack) -> Path:
        """A filed copy outlasts the original, which the quota may have taken."""
        if not (original := self._archive.picture(part, view, overlay=False) or next(iter(copies), None)):
            raise NotStored("that image is not stored")
        if (path := self._folder(part, view, mark) / original.name) not in copies:
            write_whole(path, original.read_bytes())
            undo.callback(path.unlink)
        return path


def _failed_views(part: RecordedPart) -> list[str]:
    views = [view for view in part.views if view.result["verdict"] in ("reject", "review")]
    if not views:
        raise NotStored("an error has no image to mark")
    if any(view.result["product"] is None for view in views):
        raise CannotMark("this is no product that the bundle knows, so it cannot be learned from")
    return [view.name for view in views]


def _view_of_escape(part: RecordedPart, mark: Mark, view: str | None) -> str:
    names = [each.name for each in part.views]
    if mark != "defect":
        raise CannotMark("a part that passed can only be marked as a defect")
    if view in names or (view is None and len(names) == 1):
        return view or names[0]
    raise CannotMark(f"choose the view that shows the defect: {', '.join(names)}")
