"""The FP32 graph of a quantised model, made from its INT8 graph, which saves tracing twice."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from ncedge.models.quantised import LEVELS

_LIMITS = {"rounding.lowest": -LEVELS - 1, "rounding.highest": LEVELS}


def rewrite_in_float(graph: onnx.GraphProto) -> None:
    """Spell out Q/DQ, which a runtime would hand to integer kernels, and undo the casts to FP16."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants |= {name: np.array(value, np.float32) for name, value in _LIMITS.items()}
    nodes = []
    for node in graph.node:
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
        elif node.op_type == "Cast" and any(a.name == "to" and a.i == TensorProto.FLOAT16 for a in node.attribute):
            nodes.append(make_node("Cast", node.input, node.output, to=TensorProto.FLOAT))
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items() if name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
