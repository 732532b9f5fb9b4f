"""Paths as the Python interface takes them."""

import os
from collections.abc import Iterable
from pathlib import Path

from ncedge.errors import UsageError

FilePath = str | os.PathLike[str]
FilePaths = FilePath | Iterable[FilePath]  # a file or folder, or several


def as_paths(given: FilePaths) -> list[Path]:
    try:
        return [Path(given)] if isinstance(given, (str, os.PathLike)) else [Path(each) for each in given]
    except TypeError:
        raise UsageError(f"expected a path or a list of paths; got {type(given).__name__}") from None
