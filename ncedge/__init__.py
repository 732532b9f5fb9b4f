"""Find defects in camera images, having seen only good parts.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncedge.errors import NcedgeError

if TYPE_CHECKING:
    from ncedge.runtime.inspector import Inspector
    from ncedge.runtime.result import Region, Result

__version__ = "0.1.0"
__all__ = ["Inspector", "NcedgeError", "Region", "Result"]

_LAZY = {"Inspector": "inspector", "Region": "result", "Result": "result"}


def __getattr__(name: str) -> Any:
    """Load NumPy and OpenCV on first use, so that `ncedge --help` does not wait for them."""
    if name not in _LAZY:
        raise AttributeError(f"module 'ncedge' has no attribute {name!r}")
    return getattr(import_module(f"ncedge.runtime.{_LAZY[name]}"), name)
