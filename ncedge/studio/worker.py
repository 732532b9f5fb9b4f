"""The process that does one long job. It tells its progress on stdout, in lines of JSON, and ends when stdin does."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncedge import progress
from ncedge.studio import signing, training
from ncedge.studio.project import Project
from ncedge.studio.words import in_plain_words, without_options

_JOBS: dict[str, Callable[..., None]] = {"train": training.train, "test": signing.test, "approve": signing.approve}


class _Teller(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # libraries print too

    def tell(self, **news: Any) -> None:
        print(json.dumps(news), file=self._pipe, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(warning=without_options(record.getMessage()))


def _end_with_stdin() -> None:
    """The studio closes it to cancel, and so does the studio's end. Unwinding removes whatever was half written."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


def main(folder: str, name: str, options: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    teller = _Teller()
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("ncedge").addHandler(teller)
    progress.listeners.append(lambda _, done, total: teller.tell(done=done, total=total))
    os.chdir(folder)  # so that messages name files as the page does
    try:
        _JOBS[name](Project(Path()), lambda stage: teller.tell(stage=stage, done=0, total=0), **json.loads(options))
    except Exception as error:
        teller.tell(problem=without_options(in_plain_words(error)))
    else:
        teller.tell(finished=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main(*sys.argv[1:])
