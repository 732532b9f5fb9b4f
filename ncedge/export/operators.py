"""Rules that a graph must keep to build on TensorRT 10.3, the version in JetPack 6.

TensorRT for RTX is the only builder that runs without a GPU, and it accepts more than a Jetson does.
"""

import onnx

from ncedge.errors import NcedgeError

OPSET = 18
# Those of TensorRT 10.3's operators that vision models use and that TensorRT for RTX has too.
ALLOWED = frozenset(
    """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos CumSum DequantizeLinear Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish
    Identity InstanceNormalization IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log MatMul Max MaxPool Min
    Mod Mul Neg Not Or Pad Pow QuantizeLinear Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum
    Relu Reshape Resize Round Shape Sigmoid Sign Sin Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh Tile TopK
    Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


def check_operators(model: onnx.ModelProto) -> None:
    bytes_in = {value.name for value in model.graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    problems = {f"opset {found.version}" for found in model.opset_import if not found.domain and found.version > OPSET}
    for node in model.graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.domain or node.op_type not in ALLOWED:
            problems.add(node.op_type)
        elif node.op_type != "Cast" and bytes_in.intersection(node.input):
            problems.add(f"{node.op_type} on uint8")
        elif "antialias" in attributes and attributes["antialias"].i:
            problems.add("Resize with antialiasing")
        elif node.op_type == "MaxPool" and len(node.output) > 1:
            problems.add("MaxPool with indices")
    if problems:
        raise NcedgeError(f"the graph uses {', '.join(sorted(problems))}, which TensorRT 10.3 may not build")
