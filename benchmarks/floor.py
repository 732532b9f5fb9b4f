"""How far a bundle is from what this CPU allows, and what a 5-megapixel frame costs outside the model.

python benchmarks/floor.py BUNDLE...
"""

import math
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnx

from ncedge import Inspector
from ncedge.runtime.backends.openvino import _openvino

from common import print_row


def operations(path):
    """Floating-point operations in a graph's matrix products and convolutions."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    shapes = {
        v.name: [d.dim_value or 1 for d in v.type.tensor_type.shape.dim] for v in (*graph.value_info, *graph.input)
    }
    shapes |= {tensor.name: tensor.dims for tensor in graph.initializer}
    depth = {
        "MatMul": lambda node: shapes[node.input[0]][-1],
        "Conv": lambda node: math.prod(shapes[node.input[1]][1:]),
    }
    return sum(2 * math.prod(shapes[n.output[0]]) * depth[n.op_type](n) for n in graph.node if n.op_type in depth)


def product_rate(precision, side=1024):
    """OpenVINO's operations a second on one large matrix product."""
    ov, core = _openvino()
    matrix, given = np.random.rand(side, side).astype(np.float32), ov.opset13.parameter([4 * side, side], np.float32)
    model = ov.Model(ov.opset13.matmul(given, matrix, False, False), [given])
    request = core.compile_model(
        model, "CPU", {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    ).create_infer_request()
    request.infer([np.tile(matrix, (4, 1))])
    seconds = []
    for _ in range(30):
        start = time.perf_counter()
        request.start_async(), request.wait()
        seconds.append(time.perf_counter() - start)
    return 8 * side**3 / min(seconds)


def main():
    print_row(
        "preset", "GFLOP", "GFLOP/s here", "floor, ms", "model, ms", "outside it at 5 MP, %", "p99 / p50", header=True
    )
    for folder in map(Path, sys.argv[1:]):
        with Inspector(folder, "openvino") as inspector:
            bundle, rate = inspector._bundle, product_rate(inspector.precision)
            probes, aspect = bundle.probes()["image"], bundle.manifest.products[0].aspect[0]
            size = (round(math.sqrt(5e6 * aspect)), round(math.sqrt(5e6 / aspect)))
            frames = [cv2.resize(np.ascontiguousarray(probe[..., ::-1]), size) for probe in probes]
            results = [inspector.inspect(frames[index % len(frames)]) for index in range(210)][10:]
        work, model = operations(bundle.graph("fp32")), np.median([result._stages_ms["model"] for result in results])
        outside = np.median([1 - result._stages_ms["model"] / result.latency_ms for result in results])
        p50, p99 = np.percentile([result.latency_ms for result in results], [50, 99])
        print_row(
            bundle.manifest.preset,
            work / 1e9,
            round(rate / 1e9),
            1000 * work / rate,
            model,
            100 * outside,
            f"{p99 / p50:.2f}",
        )


if __name__ == "__main__":
    main()
