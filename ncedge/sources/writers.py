"""Asking Linux about a file: whether other machines can change it, and whether a program here still writes it."""

import os
import re
import signal
import sys
from pathlib import Path

_REMOTE = re.compile(r"nfs.*|cifs|smb.*|9p|drvfs|virtiofs|vboxsf|ceph|afs|lustre|fuse\..*|fuse|fakeowner")
_MOUNTS = Path("/proc/self/mountinfo")


def needs_listing(path: Path) -> bool:
    """Whether it lies on a network share or has one mounted within it, so that nobody tells of its changes."""
    if sys.platform != "linux":
        return True
    device, inside = path.stat().st_dev, f"{path.resolve()}/"
    for line in _MOUNTS.read_text(errors="surrogateescape").splitlines():
        about, _, kind = line.partition(" - ")
        _, _, number, _, place, *_ = about.split()
        if _REMOTE.fullmatch(kind.split()[0]):
            place = re.sub(r"\\(\d{3})", lambda octal: chr(int(octal[1], 8)), place)
            if number == f"{os.major(device)}:{os.minor(device)}" or place.startswith(inside):
                return True
    return False


def is_being_written(path: Path, local: bool = False) -> bool:
    """Linux refuses a read lease while a file is open or mapped for writing. Only its owner and root may ask.

    Saying that the file is `local` saves a look at all the mounts.
    """
    if sys.platform != "linux" or not path.is_file():
        return False
    import fcntl

    try:
        with path.open("rb", buffering=0) as file:  # closing it ends the lease
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # or a writer that came just now would end this process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return local or not needs_listing(path)  # a share refuses for reasons of its own
    except OSError:
        pass
    return False
