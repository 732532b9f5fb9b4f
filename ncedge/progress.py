"""Progress on stderr, which leaves stdout to results."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
listeners: list[Callable[[str, int, int], None]] = []  # each hears a label, how many items are done, and of how many


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    for done, item in enumerate(track(items, description=label, console=stderr), 1):
        yield item
        for listener in listeners:
            listener(label, done, len(items))
