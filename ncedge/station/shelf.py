"""The bundles that a station keeps in its data folder: those it was sent, and those it can go back to.

The folder that a station was given is never written. A bundle that was sent runs in its place until someone
changes that folder, so the latest act always wins.
"""

import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import Field, TypeAdapter, ValidationError

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import MANIFEST, Schema, read_manifest, write_whole
from ncedge.runtime.bundle import Bundle

Slot = tuple[str, str]  # a product and a view

_KEPT = 3  # bundles of each slot, with the one that runs
_BLOCK = 1 << 22  # bytes flushed at a time, so that a verdict's own write never waits long for the disk
_RESERVE = 100e6  # bytes that are left free for the record


class NoRoom(NcedgeError):
    pass


class _History(Schema):
    slot: Slot
    given: str | None  # the checksum of the slot's own folder, when this was written
    checksums: list[str] = Field(min_length=1)  # the one that runs is last


_HISTORIES = TypeAdapter(list[_History])


def files_of(bundle: Bundle) -> dict[str, Path]:
    """By their names in its folder, which may hold other things too."""
    tops = [bundle.folder / MANIFEST, *map(bundle.path, bundle.manifest.parts), bundle.folder / "engines"]
    paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return {path.relative_to(bundle.folder).as_posix(): path for path in paths}


class Shelf:
    """One writer at a time."""

    def __init__(self, folder: Path, given: Mapping[Slot, Path]) -> None:
        self.folder, self._given, self._file = folder, given, folder / "history.json"
        self._staging = folder / ".arriving"
        try:
            histories = _HISTORIES.validate_json(self._file.read_bytes()) if self._file.is_file() else []
        except ValidationError:
            raise NcedgeError(f"{self._file} is damaged; delete {folder}, and send the bundles again") from None
        self._histories = {history.slot: history for history in histories}

    def folder_of(self, checksum: str) -> Path:
        return self.folder / checksum[:12]

    def folder_to_run(self, slot: Slot) -> Path:
        history, given = self._histories.get(slot), self._given[slot]
        if history and history.given == _checksum_in(given) != history.checksums[-1]:
            return self.folder_of(history.checksums[-1])
        return given

    def previous(self, slot: Slot) -> str | None:
        """The checksum of the bundle that ran before."""
        earlier = self._histories[slot].checksums[-2:-1] if slot in self._histories else []
        return next((checksum for checksum in earlier if self.folder_of(checksum).is_dir()), None)

    def keep(self, running: Mapping[Slot, Bundle]) -> None:
        """Copy those of these bundles that came from their slots' own folders."""
        own = {slot: bundle for slot, bundle in running.items() if bundle.folder == self._given[slot]}
        try:
            for slot, bundle in own.items():
                self._note({slot: bundle.manifest.checksum}, bundle.manifest.checksum)
                if not self.folder_of(bundle.manifest.checksum).is_dir():
                    self.need_room(sum(path.stat().st_size for path in files_of(bundle).values()))
                    self._put(files_of(bundle))
        finally:
            self.tidy()

    def choose(self, slots: Iterable[Slot], bundle: Bundle, back: bool) -> None:
        """Make a bundle of the shelf the one to run, in slots that were given the same folder."""
        chosen = dict.fromkeys(slots, bundle.manifest.checksum)
        self._note(chosen, _checksum_in(self._given[next(iter(chosen))]), back)

    def _note(self, chosen: Mapping[Slot, str], given: str | None, back: bool = False) -> None:
        histories = dict(self._histories)
        for slot, checksum in chosen.items():
            before = histories[slot].checksums[: -1 if back else None] if slot in histories else []
            checksums = before if before[-1:] == [checksum] else [*before, checksum]
            histories[slot] = _History(slot=slot, given=given, checksums=checksums[-_KEPT:])
        if histories != self._histories:
            write_whole(self._file, _HISTORIES.dump_json(list(histories.values()), indent=1))
            self._histories = histories

    def need_room(self, size: int) -> None:
        self.folder.mkdir(exist_ok=True)
        if (free := shutil.disk_usage(self.folder).free) < size + _RESERVE:
            needed = (size + _RESERVE) / 1e6
            raise NoRoom(f"the station's disk is too full: it needs {needed:.0f} MB free, and has {free / 1e6:.0f}")

    def unpack(self, packed: IO[bytes], former: Bundle) -> Path:
        """Shelve the bundle in a zip file. It gets the engines of the `former` one if its graphs are the same."""
        try:
            with zipfile.ZipFile(packed) as archive:
                self.need_room(sum(member.file_size for member in archive.infolist()))
                folder = self._put(_members(archive))
        except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError):  # the last, if it has a password
            raise NcedgeError("that is no zip file of a bundle, or it is damaged") from None
        if _graphs(Bundle.open(folder)) & _graphs(former):
            for name, path in files_of(former).items():
                if name.startswith("engines/") and not (folder / name).exists():
                    _copy(path, folder / name)
        return folder

    def _put(self, files: Mapping[str, Path | zipfile.Path]) -> Path:
        staging = self._staging
        shutil.rmtree(staging, ignore_errors=True)
        for name, source in files.items():
            _copy(source, staging / name)
        folder = self.folder_of(read_manifest(staging, BundleManifest).checksum)
        with suppress(NcedgeError):
            return Bundle.open(folder).folder  # it is here already, and may be running
        shutil.rmtree(folder, ignore_errors=True)
        return staging.rename(folder)

    def tidy(self) -> None:
        """Delete the bundles that no slot can run or go back to."""
        wanted = {self.folder_of(checksum) for each in self._histories.values() for checksum in each.checksums}
        for path in {self._staging, *self.folder.glob("[0-9a-f]" * 12)} - wanted:
            shutil.rmtree(path, ignore_errors=True)


def _checksum_in(folder: Path) -> str | None:
    """As its manifest claims it."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["checksum"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _graphs(bundle: Bundle) -> set[str]:
    return {family.graph_key for family in bundle.manifest.families}


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.Path]:
    """By their names in the bundle. The zip file may hold the bundle's files, or its folder."""
    paths = {PurePosixPath(member.filename): member.filename for member in archive.infolist() if not member.is_dir()}
    roots = [path.parent for path in paths if path.name == MANIFEST]
    if len(roots) != 1 or any(path.is_absolute() or ".." in path.parts for path in paths):
        raise NcedgeError(f"the zip file must hold one bundle, with its {MANIFEST}")
    inside = {path: name for path, name in paths.items() if path.is_relative_to(roots[0])}
    return {path.relative_to(roots[0]).as_posix(): zipfile.Path(archive, name) for path, name in inside.items()}


def _copy(source: Path | zipfile.Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        while block := reader.read(_BLOCK):
            writer.write(block)
            writer.flush()
            os.fsync(writer.fileno())
