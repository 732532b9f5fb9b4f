"""A simulation of a machine whose clock is set: `python -m tests.simulation.clock FILE ARGUMENTS...` is `ncedge`,
with a clock that is wrong by as many days as FILE says at that moment. Monotonic time and files' times stay right.
"""

import sys
import time
from datetime import datetime
from pathlib import Path

import ncedge.station.server  # noqa: F401
from ncedge.cli import main

days, right_time = Path(sys.argv.pop(1)), time.time


class Clock(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.fromtimestamp(time.time(), tz)


time.time = lambda: right_time() + 86_400 * float(days.read_text())
for name, module in list(sys.modules.items()):
    if name.startswith("ncedge.") and vars(module).get("datetime") is datetime:
        module.datetime = Clock
main()
