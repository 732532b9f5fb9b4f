"""A model repository for NVIDIA Triton Inference Server."""

import os
import re
from contextlib import suppress
from pathlib import Path

import onnx

from ncedge.export.standalone import standalone_files, write_standalone
from ncedge.formats.bundle import role_in
from ncedge.formats.storage import write_whole
from ncedge.runtime.bundle import Bundle

_TYPES: dict[int, str] = {
    onnx.TensorProto.UINT8: "TYPE_UINT8",
    onnx.TensorProto.INT32: "TYPE_INT32",
    onnx.TensorProto.FLOAT: "TYPE_FP32",
}
_HEAD = """name: "{}"
platform: "onnxruntime_onnx"
max_batch_size: 0
"""
# ONNX Runtime's default on a GPU rounds FP32 products to 10 bits, which is beyond the probes' tolerance.
_NO_TF32 = """optimization { execution_accelerators {
  gpu_execution_accelerator { name: "cuda" parameters { key: "use_tf32" value: "0" } }
} }
"""


def write_repository(bundle: Bundle) -> None:
    """Write each family's self-contained graph, as the models `ncedge`, `ncedge-2` and so on."""
    _remove_repository(bundle.folder)
    for family in bundle.families:
        model = bundle.folder / "triton" / role_in(family.index, "ncedge")
        write_standalone(family, model / "1" / "model.onnx")
        graph = onnx.load(model / "1" / "model.onnx").graph
        tensors = [_tensor(role, value) for role in ("input", "output") for value in getattr(graph, role)]
        write_whole(model / "config.pbtxt", "".join([_HEAD.format(model.name), *tensors, _NO_TF32]).encode())


def _remove_repository(bundle_folder: Path) -> None:
    """Delete what `write_repository` wrote, and leave a user's own models and files."""
    for model in [path for path in bundle_folder.glob("triton/ncedge*") if re.fullmatch(r"ncedge(-\d+)?", path.name)]:
        for path in (*standalone_files(model / "1" / "model.onnx"), model / "config.pbtxt"):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it stops at the first folder that is not empty
            os.removedirs(model / "1")


def _tensor(role: str, value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    dims = [dim.dim_value for dim in tensor.shape.dim]
    return f'{role} {{ name: "{value.name}" data_type: {_TYPES[tensor.elem_type]} dims: {dims} }}\n'
