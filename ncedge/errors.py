"""Failures that a user can act on. Their messages are shown without a traceback."""

from importlib.util import find_spec

_MODULES_OF_EXTRA = {
    "train": ("torch", "timm", "transformers", "onnx", "onnxscript"),
    "cpu": ("onnxruntime",),
    "station": ("fastapi", "uvicorn", "pymodbus", "paho", "prometheus_client"),
    "rtx": ("tensorrt_rtx",),
}


class NcedgeError(Exception):
    """An input or a check failed; the message says which and what to do."""


class UsageError(NcedgeError):
    """An option or setting has a value that cannot work."""


class ImageError(NcedgeError):
    """One image is unusable. Work on the others can go on."""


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
