"""A model repository for NVIDIA Triton Inference Server."""

from pathlib import Path

import onnx

from ncedge.export.standalone import write_standalone
from ncedge.runtime.bundle import Bundle
from ncedge.storage import write_whole

_TYPES: dict[int, str] = {
    onnx.TensorProto.UINT8: "TYPE_UINT8",
    onnx.TensorProto.INT32: "TYPE_INT32",
    onnx.TensorProto.FLOAT: "TYPE_FP32",
}
_HEAD = """name: "ncedge"
platform: "onnxruntime_onnx"
max_batch_size: 0
"""


def write_repository(bundle: Bundle) -> Path:
    """Write the bundle's self-contained graph as the model `ncedge`, and return the repository's folder."""
    model = bundle.folder / "triton" / "ncedge"
    write_standalone(bundle, model / "1" / "model.onnx")
    graph = onnx.load(model / "1" / "model.onnx").graph
    tensors = [_tensor(role, value) for role in ("input", "output") for value in getattr(graph, role)]
    write_whole(model / "config.pbtxt", "".join([_HEAD, *tensors]).encode())
    return model.parent


def _tensor(role: str, value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    dims = [dim.dim_value for dim in tensor.shape.dim]
    return f'{role} {{ name: "{value.name}" data_type: {_TYPES[tensor.elem_type]} dims: {dims} }}\n'
