"""Keeping a bundle's Triton repository and self-contained files in step with it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ncedge.errors import NcedgeError, require
from ncedge.runtime.bundle import Bundle

log = logging.getLogger(__name__)


@contextmanager
def keeping_copies(folder: Path, triton: bool = False) -> Iterator[None]:
    """Write them again once the bundle has changed. With `triton`, it gets a repository if it has none."""
    triton, before = triton or (folder / "triton/ncedge/config.pbtxt").exists(), None
    with suppress(NcedgeError):  # whoever opens it next says what is wrong
        before = Bundle.open(folder).manifest
    if triton or (before and before.standalone and (folder / before.standalone).exists()):
        require("onnx")
    yield
    bundle = Bundle.open(folder)
    if triton:
        from ncedge.export.triton import write_repository

        write_repository(bundle)
    if before and before.standalone and before.standalone == bundle.manifest.standalone:
        _write_again(bundle, (folder / before.standalone).resolve())


def _write_again(bundle: Bundle, path: Path) -> None:
    if path.exists():
        from ncedge.export.standalone import belongs_to, write_standalone_files

        if belongs_to(path, bundle.folder):
            return write_standalone_files(bundle, path)
    log.warning("This bundle's file %s is not here. Export it again with --standalone to give it this limit", path.name)
