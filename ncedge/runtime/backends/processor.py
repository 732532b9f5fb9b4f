"""What this CPU can do."""

import re
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


def lacks_int8_instructions() -> bool:
    """Whether it is known to have neither x86's VNNI nor Arm's dot product."""
    return _CPU_INFO.exists() and not re.search(rb"_vnni\b|\basimddp\b", _CPU_INFO.read_bytes())


def int8_remark(precision: str) -> str | None:
    if precision == "int8" and lacks_int8_instructions():
        return "This CPU has no INT8 instructions, so it runs the INT8 graph on general ones, which is slower."
    return None
