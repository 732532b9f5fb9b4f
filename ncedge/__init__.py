"""Find defects in camera images, having seen only good parts.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncedge.errors import NcedgeError

if TYPE_CHECKING:
    from ncedge.calibration.approval import Approval
    from ncedge.interface.approving import approve
    from ncedge.interface.calibrating import Limits, calibrate
    from ncedge.interface.evaluating import Figures, evaluate
    from ncedge.interface.learning import Model, train
    from ncedge.interface.teaching import Taught, teach
    from ncedge.runtime.inspector import Inspector
    from ncedge.runtime.result import Piece, Region, Result
    from ncedge.station.client import StationClient
    from ncedge.training.report import Report

__version__ = "0.2.0"
__all__ = [
    "Approval",
    "Figures",
    "Inspector",
    "Limits",
    "Model",
    "NcedgeError",
    "Piece",
    "Region",
    "Report",
    "Result",
    "StationClient",
    "Taught",
    "approve",
    "calibrate",
    "evaluate",
    "teach",
    "train",
]

_LAZY = {
    **dict.fromkeys(("Limits", "calibrate"), "interface.calibrating"),
    **dict.fromkeys(("Figures", "evaluate"), "interface.evaluating"),
    **dict.fromkeys(("Model", "train"), "interface.learning"),
    **dict.fromkeys(("Piece", "Region", "Result"), "runtime.result"),
    **dict.fromkeys(("Taught", "teach"), "interface.teaching"),
    "approve": "interface.approving",
    "Approval": "calibration.approval",
    "StationClient": "station.client",
    "Inspector": "runtime.inspector",
    "Report": "training.report",
}


def __getattr__(name: str) -> Any:
    """Load NumPy and OpenCV on first use, so that `ncedge --help` does not wait for them."""
    if name not in _LAZY:
        raise AttributeError(f"module 'ncedge' has no attribute {name!r}")
    return getattr(import_module(f"ncedge.{_LAZY[name]}"), name)
