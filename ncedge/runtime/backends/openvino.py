"""OpenVINO, the tuned CPU path."""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ncedge.errors import NcedgeError, install_hint
from ncedge.runtime.backends.base import Backend, Tensors
from ncedge.runtime.bundle import Recipe


@cache
def _openvino() -> tuple[Any, Any]:
    """The module and its core."""
    if not find_spec("openvino"):
        raise NcedgeError(f"openvino is not installed; {install_hint('cpu')}")
    # Importing OpenVINO reports to an analytics service unless this module is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    ov = import_module("openvino")
    return ov, ov.Core()


def _cpu(name: str) -> Any:
    return _openvino()[1].get_property("CPU", name)


class OpenVinoBackend(Backend):
    name = "openvino"

    @staticmethod
    def survey() -> str:
        return f"OpenVINO {_openvino()[0].__version__.split('-')[0]} on {_cpu('FULL_DEVICE_NAME').strip()}"

    @staticmethod
    def reduced_precision() -> str | None:
        return "bf16" if "BF16" in _cpu("OPTIMIZATION_CAPABILITIES") else None

    def __init__(self, recipe: Recipe, precision: str) -> None:
        ov, core = _openvino()
        self.device, self.precision = _cpu("FULL_DEVICE_NAME").strip(), precision
        model = core.read_model(recipe.graph("fp32"))
        # As constants, the memories are packed for the matrix kernels once instead of on every frame.
        for name, array in recipe.state().items():
            parameter = model.input(name).get_node()
            parameter.output(0).replace(ov.op.Constant(array).output(0))
            model.remove_parameter(parameter)
        model.validate_nodes_and_infer_types()
        self._outputs = [output.any_name for output in model.outputs]
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
        self._request = core.compile_model(model, "CPU", hints).create_infer_request()

    def run(self, frames: np.ndarray) -> Tensors:
        return dict(zip(self._outputs, self._request.infer([frames]).to_tuple(), strict=True))

    def close(self) -> None:
        self._request = None
