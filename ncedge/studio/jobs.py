"""Long work runs in a process of its own, so it can be cancelled, and neither a closed tab nor its crash matters."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_PATIENCE_S = 15  # for a cancelled process to clear up
_MOST_WARNINGS = 50
_CRASHED = "it stopped unexpectedly, perhaps because the computer ran out of memory. Nothing was lost. Try again."


class Job:
    def __init__(self, folder: Path, name: str, options: dict[str, Any]) -> None:
        self.state: dict[str, Any] = {"name": name, "running": True, "stage": "Starting", "warnings": []}
        command = [sys.executable, "-Wignore", "-m", "ncedge.studio.worker", str(folder), name, json.dumps(options)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._cancelled = False
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def cancel(self) -> None:
        """Returns when the process has ended."""
        self._cancelled = True
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_S)
        self._process.kill()
        self._listener.join()

    def _listen(self) -> None:
        """The state is replaced and never changed, so other threads need no lock to read it."""
        with self._process as process:
            for line in process.stdout or ():
                with suppress(ValueError):  # a crash can cut the last line short
                    if "warning" in (news := json.loads(line)):
                        news = {"warnings": [*self.state["warnings"], news["warning"]][:_MOST_WARNINGS]}
                    self.state = self.state | news
        told = self.state.keys() & {"finished", "problem"}
        ending = {} if told else {"cancelled": True} if self._cancelled else {"problem": _CRASHED}
        self.state = self.state | ending | {"running": False}
