"""Failures that a user can act on. Their messages are shown without a traceback."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

_MODULES_OF_EXTRA = {
    "train": ("torch", "timm", "transformers", "onnx", "onnxscript"),
    "onnx": ("onnx", "onnxruntime"),
    "cpu": ("onnxruntime",),
    "station": ("fastapi", "uvicorn", "pymodbus", "paho", "prometheus_client", "cryptography", "ifaddr"),
    "opcua": ("asyncua",),
    "ethernet-ip": ("pylogix",),
    "s7": ("snap7",),
    "gpio": ("gpiod",),
    "genicam": ("pypylon",),
    "rtx": ("tensorrt_rtx",),
}


class NcedgeError(Exception):
    """An input or a check failed; the message says which and what to do."""


class UsageError(NcedgeError):
    """An option or setting has a value that cannot work."""


class ImageError(NcedgeError):
    """One image is unusable. Work on the others can go on."""


class NothingNew(NcedgeError):
    """An update found nothing to learn, and left the model as it was."""

    def __init__(self, message: str, strays: Sequence[Path] = ()) -> None:
        super().__init__(message)
        self.strays = list(strays)  # the images that are like no product


def install_hint(*extras: str) -> str:
    return f'in the ncedge checkout, run: pip install ".[{",".join(extras)}]"'


def require(*extras: str) -> None:
    """Fail with the install command unless these extras are installed."""
    absent = {extra: [m for m in _MODULES_OF_EXTRA[extra] if not find_spec(m)] for extra in extras}
    if missing := {extra: modules[0] for extra, modules in absent.items() if modules}:
        raise NcedgeError(f"this needs {' and '.join(missing.values())}; {install_hint(*missing)}")


def describe(error: BaseException) -> str:
    """One line on an exception, even a library's many-line or empty one."""
    if isinstance(error, NcedgeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a failure to read or write a file as an `NcedgeError`."""
    try:
        yield
    except OSError as error:
        raise NcedgeError(describe(error)) from error


def name_some(things: Sequence[object], most: int = 10) -> str:
    """The first few of some files, for a message."""
    more = f" and {len(things) - most} more" if len(things) > most else ""
    return ", ".join(map(str, things[:most])) + more


def check_choice(what: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        raise UsageError(f"there is no {what} {given!r}; choose from {', '.join(choices)}")
