"""The FP32 and FP16 graphs of a quantised model, made from its INT8 graph, which saves tracing thrice.

Both round each layer's input to the same whole numbers, because the memories were learned that way.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from ncedge.models.quantised import LEVELS

_LIMITS = {"rounding.lowest": -LEVELS - 1, "rounding.highest": LEVELS}
_FOLLOWERS = (
    "Add",
    "BatchNormalization",
    "MaxPool",
    "Relu",
    "Reshape",
    "Transpose",
)  # they stay in FP16 if all that they take is

Constants = dict[str, np.ndarray]


def rewrite_in_float(graph: onnx.GraphProto, precision: str) -> None:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants |= {name: np.array(value, np.float32) for name, value in _LIMITS.items()}
    dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    nodes = _spelled_out(list(graph.node), constants)
    nodes = _halved(nodes, constants, dequantised) if precision == "fp16" else _widened(nodes)
    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items() if name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))


def _spelled_out(given: list[onnx.NodeProto], constants: Constants) -> list[onnx.NodeProto]:
    """Without Q/DQ, which a runtime would hand to integer kernels."""
    nodes = []
    for node in given:
        if node.op_type == "QuantizeLinear":
            (values, step, _), (whole,) = node.input, node.output
            nodes += [
                make_node("Div", [values, step], [f"{whole}.steps"]),
                make_node("Round", [f"{whole}.steps"], [f"{whole}.rounded"]),
                make_node("Clip", [f"{whole}.rounded", *_LIMITS], [whole]),
            ]
        elif node.op_type == "DequantizeLinear" and node.input[0] in constants:
            weight, steps, axis = constants[node.input[0]], constants[node.input[1]], node.attribute[0].i
            constants[node.output[0]] = (weight.swapaxes(axis, -1) * steps).swapaxes(axis, -1)
        elif node.op_type == "DequantizeLinear":
            nodes.append(make_node("Mul", node.input[:2], node.output))
        else:
            nodes.append(node)
    return nodes


def _widened(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Without the casts to FP16, in which the INT8 graph attends and searches."""
    return [
        make_node("Cast", node.input, node.output, to=TensorProto.FLOAT)
        if node.op_type == "Cast" and any(a.name == "to" and a.i == TensorProto.FLOAT16 for a in node.attribute)
        else node
        for node in nodes
    ]


def _halved(given: list[onnx.NodeProto], constants: Constants, dequantised: set[str]) -> list[onnx.NodeProto]:
    """With the encoders' products in FP16. Rounding, normalisation and a transformer's residual stay in FP32."""
    nodes, halved, cast = [], set[str](), set[str]()

    def half(name: str) -> str:
        if name in constants:
            if constants[name].dtype != np.float32:
                return name
            constants[f"{name}.half"] = constants[name].astype(np.float16)
        elif name not in halved and name not in cast:
            nodes.append(make_node("Cast", [name], [f"{name}.half"], to=TensorProto.FLOAT16))
            cast.add(name)
        return f"{name}.half"

    def is_product(node: onnx.NodeProto) -> bool:
        if node.op_type not in ("Conv", "MatMul") or (weight := constants.get(node.input[1])) is None:
            return False
        reads_pixels = node.op_type == "Conv" and weight.shape[1] == 3 and weight.dtype == np.float32
        return reads_pixels or node.input[1] in dequantised

    for node in given:
        varying = [name for name in node.input if name and name not in constants]
        if is_product(node) or (node.op_type in _FOLLOWERS and varying and halved.issuperset(varying)):
            twin = make_node(node.op_type, [*map(half, node.input)], [f"{node.output[0]}.half"])
            twin.attribute.extend(node.attribute)
            nodes.append(twin)
            halved.add(node.output[0])
            continue
        for name in varying:
            if name in halved and name not in cast:
                nodes.append(make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
                cast.add(name)
        nodes.append(node)
    return nodes
