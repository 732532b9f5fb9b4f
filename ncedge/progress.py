"""Progress on stderr, which leaves stdout to results."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress(items: Sequence[T], label: str) -> Iterable[T]:
    return track(items, description=label, console=stderr)
