"""Tracing the detector to ONNX."""

import warnings
from pathlib import Path

import onnx
import torch
from onnxscript import ir
from torch import Tensor, nn

from ncedge.export.float_form import rewrite_in_float
from ncedge.export.operators import OPSET, check_operators
from ncedge.formats.storage import Draft
from ncedge.models.detector import Detector
from ncedge.models.encoders import Pixels
from ncedge.models.tensors import Tensors, pad_rows
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.bundle import LARGE_GRAPH

_ONE_FILE_BYTES = 1900 << 20  # protobuf stops at 2 GiB
_IR_VERSION = 9  # the newest that ONNX 1.15, and so every supported runtime, reads


class _Positional(nn.Module):
    """The detector with tensors in and out by position, as the exporter wants them."""

    def __init__(self, detector: Detector, names: list[str]) -> None:
        super().__init__()
        self.detector, self.names = detector, names

    def forward(self, image: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.detector(image, dict(zip(self.names, state, strict=True))).values())


def write_graph(draft: Draft, role: str, detector: Detector, state: Tensors, outputs: list[str], batch: int) -> None:
    """Add the graph to a draft. Its state inputs take any number of products."""
    width, height = detector.geometry.size
    image = torch.zeros(batch, height, width, 3, dtype=torch.uint8)
    products = torch.export.Dim("products")
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "# The axis name: products")  # the inputs share it on purpose
        program = torch.onnx.export(
            _Positional(detector, list(state)).eval(),
            (image, [pad_rows(tensor, 2) for tensor in state.values()]),  # an axis of 1 would be frozen
            input_names=[INPUT, *state],
            output_names=outputs,
            dynamic_shapes=(None, [{0: products}] * len(state)),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.ir_version = _IR_VERSION
    graph = program.model.graph
    for item in (graph, *graph, *graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)):
        item.metadata_props.clear()  # stack traces, with the exporting machine's paths

    if all(node.op_type != "DequantizeLinear" for node in graph):  # TensorRT takes INT8 weights only before that
        for value in graph.initializers.values():
            if value.const_value is not None and value.dtype == ir.DataType.INT8:
                value.const_value = ir.tensor(value.const_value.numpy().astype("float32"), name=value.name)
                value.dtype = ir.DataType.FLOAT

    size = sum(value.const_value.nbytes for value in graph.initializers.values() if value.const_value is not None)
    large = size > _ONE_FILE_BYTES
    with draft.part(role, "" if large else ".onnx") as path:
        if large:
            path.mkdir()
            path /= LARGE_GRAPH
        program.save(path, external_data=large)
        check_graph(path)


def write_float_form(draft: Draft, role: str, int8_graph: Path, precision: str) -> None:
    model = onnx.load(int8_graph)
    rewrite_in_float(model.graph, precision)
    with draft.part(role, ".onnx") as path:
        onnx.save(model, path)
        check_graph(path)


def float_forms(detector: Detector) -> list[str]:
    """The precisions whose graphs can be made from its INT8 graph, in one file. For FP32, no weight may be halved."""
    weights = sum(tensor.numel() for tensor in detector.state_dict().values())
    if 4 * weights >= _ONE_FILE_BYTES:
        return []
    quantised = all(isinstance(each, Pixels) or each.is_quantised for each in detector.encoders.values())
    return ["fp16", *["fp32"] * (quantised and not detector.config.branch_networks)]


def check_graph(path: Path) -> None:
    onnx.checker.check_model(path)
    check_operators(onnx.load(path, load_external_data=False))
