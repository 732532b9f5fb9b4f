"""How far a bundle is from what this CPU allows, and what a 5-megapixel frame costs outside the model.

python benchmarks/floor.py BUNDLE...

Frames take turns with a fixed matrix product, whose p99 / p50 shows how quiet the machine is.
"""

import math
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import onnx

from ncedge.runtime.backends.openvino import _openvino
from ncedge.runtime.pipeline import Pipeline

from common import print_row

SIDE = 1024  # of the matrix
TURNS = 10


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


def product_timer(precision):
    """A function that gives the seconds of one large matrix product on OpenVINO."""
    ov, core = _openvino()
    matrix, given = np.random.rand(SIDE, SIDE).astype(np.float32), ov.opset13.parameter([4 * SIDE, SIDE], np.float32)
    model = ov.Model(ov.opset13.matmul(given, matrix, False, False), [given])
    request = core.compile_model(
        model, "CPU", {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    ).create_infer_request()
    request.infer([np.tile(matrix, (4, 1))])

    def seconds():
        start = time.perf_counter()
        request.start_async(), request.wait()
        return time.perf_counter() - start

    return seconds


def tail(times):
    return f"{np.percentile(times, 99) / np.median(times):.2f}"


def main():
    columns = "GFLOP", "GFLOP/s here", "floor, ms", "model, ms", "outside it at 5 MP, %", "p99 / p50", "the product's"
    print_row("preset", *columns, header=True)
    for folder in map(Path, sys.argv[1:]):
        with closing(Pipeline(folder, "openvino")) as pipeline:
            bundle, time_product = pipeline.bundle, product_timer(pipeline.backend.precision)
            probes, aspect = bundle.recipes[0].probes()["image"], bundle.manifest.products[0].aspect[0]
            size = (round(math.sqrt(5e6 * aspect)), round(math.sqrt(5e6 / aspect)))
            frames = [cv2.resize(np.ascontiguousarray(probe[..., ::-1]), size) for probe in probes]
            inspections, products = [], []
            for _ in range(TURNS):  # the first of each turn warms up
                inspections += [pipeline.inspect(frames[index % len(frames)]) for index in range(51)][1:]
                products += [time_product() for _ in range(51)][1:]
        work, rate = operations(bundle.recipes[0].graph("fp32")), 8 * SIDE**3 / min(products)
        print_row(
            bundle.manifest.preset,
            work / 1e9,
            round(rate / 1e9),
            1000 * work / rate,
            np.median([each.stages_ms["model"] for each in inspections]),
            100 * np.median([1 - each.stages_ms["model"] / each.result.latency_ms for each in inspections]),
            tail([each.result.latency_ms for each in inspections]),
            tail(products),
        )


if __name__ == "__main__":
    main()
