"""Folders that are always whole: a manifest, and parts named after their checksums.

Parts never change. A write adds its parts beside the old ones and then renames the new manifest
into place, so a crash at any moment leaves the old content or the new.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from ncedge.errors import NcedgeError
from ncedge.formats.validation import checked

MANIFEST = "manifest.json"
_PART_NAME = r"^[\w-]+-[0-9a-f]{12}(\.[a-z]+)?$"  # no separator, so a part cannot lie outside its folder
_STAGING = ".ncedge-staging-"


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Part(Schema):
    """A file or subfolder."""

    path: str = Field(pattern=_PART_NAME)
    sha256: str


class Manifest(Schema):
    KIND: ClassVar[str]
    FORMAT: ClassVar[int]
    parts: dict[str, Part]
    # Of the file that was read, which may be older. The checksum identifies the whole folder, through its parts'.
    stored_format: int = Field(0, exclude=True)
    checksum: str = Field("", exclude=True)

    @classmethod
    def upgrade(cls, document: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
        """A document of an older format, as one of today's."""
        raise NotImplementedError

    def document(self) -> dict[str, Any]:
        """As it is stored."""
        return {"kind": self.KIND, "format": self.FORMAT, **self.model_dump(mode="json")}


M = TypeVar("M", bound=Manifest)


def json_digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def digest(path: Path) -> str:
    """SHA-256 of a file, or of a folder's names and digests."""
    if path.is_dir():
        return json_digest({child.name: digest(child) for child in path.iterdir()})
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha.update(block)
    return sha.hexdigest()


def kind_of(folder: Path) -> str | None:
    """The kind that a folder's manifest claims, if it has one."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["kind"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_manifest(folder: Path, schema: type[M]) -> M:
    """The folder's manifest, once it and every part have matched their checksums."""
    path, kind = folder / MANIFEST, kind_of(folder)
    if not folder.exists():
        raise NcedgeError(f"{folder}: no such folder")
    if not path.is_file():
        raise NcedgeError(f"{folder} is not an {schema.KIND}: it has no {MANIFEST}")
    if kind is None:
        raise NcedgeError(f"{path} is damaged or unreadable")
    if kind != schema.KIND:
        raise NcedgeError(f"{folder} is an {kind}, but this needs an {schema.KIND}")
    document = json.loads(path.read_bytes())
    version, checksum = document.get("format"), document.pop("checksum", None)
    if version not in range(1, schema.FORMAT + 1):
        raise NcedgeError(f"{path} has format {version}, but this release reads up to {schema.FORMAT}; upgrade ncedge")
    if checksum != json_digest(document):
        raise NcedgeError(f"{path} was altered: its checksum does not match")
    del document["kind"], document["format"]
    try:
        for part in checked(Manifest, {"parts": document["parts"]}, path, raises=NcedgeError).parts.values():
            _verify(folder, part)
        if version < schema.FORMAT:
            document = schema.upgrade(document, version, folder)
        return checked(schema, document | {"stored_format": version, "checksum": checksum}, path, raises=NcedgeError)
    except KeyError as error:
        raise NcedgeError(f"{path} lacks {error}") from None


def _verify(folder: Path, part: Part) -> None:
    path = folder / part.path
    if not path.exists():
        raise NcedgeError(f"{path} is missing; copy the whole folder again")
    if path.resolve().parent != folder.resolve():
        raise NcedgeError(f"{path} links outside its folder")
    if digest(path) != part.sha256:
        raise NcedgeError(f"{path} is truncated or altered: its checksum does not match")


def check_destination(folder: Path, schema: type[Manifest], replace: bool) -> None:
    """Refuse a destination that holds anything but our own output, or that too unless `replace`."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if kind_of(folder) != schema.KIND:
        raise NcedgeError(f"{folder} exists and is not an {schema.KIND}; choose another destination")
    if not replace:
        raise NcedgeError(f"{folder} already holds an {schema.KIND}; add --force to replace it")


def lock(folder: Path) -> FileLock:
    """Held by whoever changes an existing folder. Re-entrant; it dies with its process."""
    return FileLock((folder / ".lock").resolve(), is_singleton=True)


class Draft:
    """New content for a folder, invisible until `commit`."""

    def __init__(self, folder: Path, staging: Path) -> None:
        self.folder, self.staging = folder, staging
        self.parts: dict[str, Part] = {}

    @contextmanager
    def part(self, role: str, suffix: str = "") -> Iterator[Path]:
        """Yield the path at which to write a part."""
        path = self.staging / f"{role}{suffix}"
        with _writing(self.folder / path.name):
            yield path
        sha256 = digest(path)
        self.parts[role] = Part(path=f"{role}-{sha256[:12]}{suffix}", sha256=sha256)
        path.rename(self.staging / self.parts[role].path)

    def path(self, role: str) -> Path:
        """Where a part is now: in the draft, or already in the folder."""
        staged = self.staging / self.parts[role].path
        return staged if staged.exists() else self.folder / staged.name

    def commit(self, manifest: M) -> M:
        """Put the parts and then the manifest in place, and delete the parts that only the former manifest named."""
        document = manifest.model_validate(manifest.model_dump()).document()
        checksum, former = json_digest(document), _named_parts(self.folder)
        with _writing(self.folder / MANIFEST):
            (self.staging / MANIFEST).write_text(json.dumps(document | {"checksum": checksum}, indent=1) + "\n")
            for path in (*self.staging.rglob("*"), self.staging):
                _flush(path)
            self._move_in()
        unused = former - {part.path for part in manifest.parts.values()}
        for path in self.folder.iterdir():
            if path.name in unused or re.fullmatch(f"{_STAGING}[0-9a-f]{{32}}", path.name):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return manifest.model_copy(update={"stored_format": manifest.FORMAT, "checksum": checksum})

    def _move_in(self) -> None:
        if self.staging.parent != self.folder:
            self.staging.replace(self.folder)
            _flush(self.folder.parent)
            return
        for path in [path for path in self.staging.rglob("*") if path.is_file() and path.name != MANIFEST]:
            target = self.folder / path.relative_to(self.staging)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
            _flush(target.parent)
        _flush(self.folder)  # or a power cut could keep the new manifest and lose its parts
        (self.staging / MANIFEST).replace(self.folder / MANIFEST)
        _flush(self.folder)


def _named_parts(folder: Path) -> set[str]:
    """The names in a folder's manifest, even if a part is damaged. None if the manifest is unreadable."""
    try:
        parts = json.loads((folder / MANIFEST).read_bytes())["parts"]
        return {part.path for part in Manifest.model_validate({"parts": parts}).parts.values()}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


@contextmanager
def drafting(folder: Path) -> Iterator[Draft]:
    """Yield a draft for a new or existing folder. Whatever is not committed is removed."""
    folder = folder.resolve()
    exists = (folder / MANIFEST).exists()
    staging = (folder if exists else folder.parent) / f"{_STAGING}{uuid.uuid4().hex}"
    with lock(folder) if exists else nullcontext():
        with _writing(folder):
            staging.mkdir(parents=True)
        try:
            yield Draft(folder, staging)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def write_whole(path: Path, data: bytes) -> None:
    """Write one file so that it appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _writing(path):
            temporary.write_bytes(data)
            _flush(temporary)
            temporary.replace(path)
            _flush(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Name the file that the user knows. The system names a temporary one, or on a full disk none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _flush(path: Path) -> None:
    """Make a file's content, or a folder's names, outlast a power cut."""
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some network shares cannot sync a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
