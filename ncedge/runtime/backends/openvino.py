"""OpenVINO, the tuned CPU path."""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ncedge.errors import NcedgeError, install_hint
from ncedge.runtime.backends.base import Backend, Tensors
from ncedge.runtime.backends.processor import int8_remark, lacks_int8_instructions
from ncedge.runtime.bundle import Family

_HINTS = {"bf16": "bf16", "int8+bf16": "dynamic"}  # with the latter, the graph's own casts decide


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


def _multiply_by_convolving(model: Any) -> None:
    """Make each INT8 product a 1×1 convolution. Without VNNI, OpenVINO computes those three times as fast."""
    ops = import_module("openvino.opset13")
    for product in (node for node in model.get_ops() if node.get_type_name() == "MatMul"):
        scaled = product.input_value(1).get_node()
        weight = scaled.input_value(0).get_node() if scaled.get_type_name() == "Multiply" else scaled
        while weight.get_type_name() in ("Subtract", "Convert"):  # the rest of a DequantizeLinear
            weight = weight.input_value(0).get_node()
        if weight.get_type_name() != "Constant" or weight.data.dtype != np.int8:
            continue
        inputs, steps = len(weight.data), ops.reshape(scaled.input_value(1), [-1, 1, 1, 1], False)
        kernel = ops.multiply(ops.convert(ops.constant(weight.data.T.copy()[..., None, None]), np.float32), steps)
        cells = ops.transpose(ops.reshape(product.input_value(0), [1, 1, -1, inputs], False), [0, 3, 1, 2])
        cells = ops.transpose(ops.convolution(cells, kernel, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1])
        product.output(0).replace(ops.reshape(cells, list(product.get_output_shape(0)), False).output(0))


def _halve_to_bf16(model: Any) -> None:
    """Attend and search in BF16, where the graph says FP16. In all of it, BF16 would fail the probes."""
    types, ops = _openvino()[0].Type, import_module("openvino.opset13")
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Convert" and node.get_output_element_type(0) == types.f16:
            node.output(0).replace(ops.convert(node.input_value(0), types.bf16).output(0))


class OpenVinoBackend(Backend):
    name = "openvino"
    remark = staticmethod(int8_remark)

    @staticmethod
    def survey() -> str:
        return f"OpenVINO {_openvino()[0].__version__.split('-')[0]} on {_cpu('FULL_DEVICE_NAME').strip()}"

    @staticmethod
    def reduced_precisions(graphs: list[str]) -> list[str]:
        has_bf16 = "BF16" in _cpu("OPTIMIZATION_CAPABILITIES")
        if "int8" in graphs:
            return ["int8+bf16"] * has_bf16 + ["int8"]
        return ["bf16"] if "fp16" in graphs and has_bf16 else []

    def __init__(self, family: Family, precision: str) -> None:
        ov, core = _openvino()
        self.device, self.precision = _cpu("FULL_DEVICE_NAME").strip(), precision
        model = core.read_model(family.graph("int8" if precision.startswith("int8") else "fp32"))
        # As constants, the memories are packed for the matrix kernels once instead of on every frame.
        for name, array in family.state().items():
            parameter = model.input(name).get_node()
            parameter.output(0).replace(ov.op.Constant(array).output(0))
            model.remove_parameter(parameter)
        if precision == "int8" and lacks_int8_instructions():
            _multiply_by_convolving(model)
        if precision == "int8+bf16":
            _halve_to_bf16(model)
        model.validate_nodes_and_infer_types()
        self._outputs = [output.any_name for output in model.outputs]
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": _HINTS.get(precision, "f32")}
        self._request = core.compile_model(model, "CPU", hints).create_infer_request()

    def run(self, frames: np.ndarray) -> Tensors:
        return dict(zip(self._outputs, self._request.infer([frames]).to_tuple(), strict=True))

    def close(self) -> None:
        self._request = None
