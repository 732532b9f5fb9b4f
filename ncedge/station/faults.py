"""What is wrong with a station just now."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ncedge.errors import describe
from ncedge.station.parts import STOPPING

log = logging.getLogger(__name__)

KINDS = (*STOPPING, "input", "archive", "broker")


class Faults:
    """Messages by kind. A kind can have several causes at once, such as two cameras."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.fatal: str | None = None  # a fault that only a new process can mend
        self._messages: dict[tuple[str, str], str] = {}
        self._lock = threading.Lock()

    def set(self, kind: str, message: str | None, cause: str = "") -> None:
        """Raise a fault, or with None clear it."""
        with self._lock:
            if self._messages.get((kind, cause)) == message:
                return
            if message:
                self._messages[kind, cause] = message
            else:
                del self._messages[kind, cause]
        log.warning("%s: %s", kind, message or "back to normal")
        tell(self.listeners)

    def give_up(self, kind: str, message: str) -> None:
        self.fatal = self.fatal or message
        self.set(kind, message, "fatal")

    def by_kind(self) -> dict[str, str]:
        with self._lock:
            messages = dict(self._messages)
        return {
            kind: "; ".join(dict.fromkeys(text for (each, _), text in messages.items() if each == kind))
            for kind, _ in messages
        }

    def stopping(self, but: str = "") -> str | None:
        """Why the station cannot judge, if it cannot."""
        return next((message for kind, message in self.by_kind().items() if kind in STOPPING and kind != but), None)


def tell(listeners: Iterable[Callable[..., None]], *news: Any) -> None:
    """A listener that fails must not stop the line, nor the other listeners."""
    for listener in list(listeners):
        try:
            listener(*news)
        except Exception as error:
            log.warning("A message was not passed on: %s", describe(error))
