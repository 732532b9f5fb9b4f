"""When the parts of a belt come to the ejector, and which of them it lets by."""

from collections.abc import Iterable
from typing import NamedTuple


class Passage(NamedTuple):
    """A stretch of `time.monotonic()` for which the ejector is told one thing."""

    start: float
    end: float
    passes: bool
    trigger: int = 0  # 0 for whatever may lie there


def at_ejector(passages: Iterable[Passage], now: float) -> Passage | None:
    """Where two overlap, the one that does not pass decides."""
    present = (each for each in passages if each.start <= now < each.end)
    return min(present, key=lambda each: (each.passes, -each.start), default=None)
