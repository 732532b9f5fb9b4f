"""One ONNX file with everything baked in, for programs that do not use ncedge's runtime."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import numpy_helper

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import role_in
from ncedge.formats.storage import write_whole
from ncedge.imaging.decoding import write_image
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.onnx_runtime import import_onnxruntime
from ncedge.runtime.bundle import LARGE_GRAPH, Recipe
from ncedge.runtime.probes import compare, lone_tolerance

PREPROCESSING = (
    "Apply EXIF rotation. Crop to roi (x, y, width, height) if there is one. Scale 16-bit values by "
    "255 / (2^bit_depth - 1) and round. While a side is more than twice its target, cv::resize that side to "
    "(side + 1) / 2 with INTER_LINEAR, both sides in one call where both are. Then cv::resize to size "
    "(width, height) with INTER_LINEAR. With a focus, first cut the image into 3 x 3 blocks at "
    "int(share * side) for its source shares (left, right, top, bottom), and resize each block in this way "
    "to lie between the same cuts in its input pixels. Convert to RGB. Do not normalise."
)
VERDICT = "Pass only if every output is finite and score <= 1."


def standalone_files(path: Path) -> tuple[Path, Path, Path]:
    """The graph, its reference input and its reference output."""
    return path, path.with_suffix(".input.png"), path.with_suffix(".output.json")


def standalone_graphs(path: Path, recipes: int) -> list[Path]:
    """A file for each recipe, since each has an input of its own: part.onnx, part-2.onnx and so on."""
    return [path.with_stem(role_in(index, path.stem)) for index in range(recipes)]


def write_standalone(recipe: Recipe, path: Path) -> None:
    """Write the FP32 graph with the recipe's state as constants, once it has passed the probes."""
    manifest, state, probes = recipe.bundle.manifest, recipe.state(), recipe.probes()
    if recipe.graph("fp32").name == LARGE_GRAPH:
        raise NcedgeError("this model is over 2 GB, which is too large for one ONNX file")
    model = onnx.load(recipe.graph("fp32"))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in state.items())
    del model.graph.input[1:]
    del model.graph.value_info[:]
    _put_vetoes_in_the_score(model.graph, recipe, probes)
    metadata = {
        "preprocessing": recipe.info.geometry.model_dump(include={"size", "roi", "focus", "bit_depth"})
        | {"layout": "NHWC", "dtype": "uint8", "channels": "RGB", "steps": PREPROCESSING},
        "verdict": VERDICT,
        "branches": [branch.name for branch in recipe.info.branches],
        "products": [product.name for product in recipe.info.products],
        "bundle": manifest.checksum,
    }
    onnx.helper.set_model_props(model, {f"ncedge.{key}": json.dumps(value) for key, value in metadata.items()})
    data = model.SerializeToString()

    index = int((probes["score"] * (probes["novelty"] <= 1)).argmax())
    expected = {name: values[[index] * manifest.batch] for name, values in probes.items()}
    session = import_onnxruntime().InferenceSession(data, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    actual = dict(zip(names, session.run(names, {INPUT: expected[INPUT]}), strict=True))
    compare(actual, expected, recipe, "fp32", "the self-contained graph")

    graph, image, record = standalone_files(path)
    write_whole(graph, data)
    write_image(image, cv2.cvtColor(probes[INPUT][index], cv2.COLOR_RGB2BGR))
    reference = {name: np.asarray(probes[name][index]).tolist() for name in names}
    write_whole(record, json.dumps(reference | {"tolerance": lone_tolerance(recipe, "fp32")}).encode())


def _put_vetoes_in_the_score(graph: onnx.GraphProto, recipe: Recipe, probes: dict[str, np.ndarray]) -> None:
    """Make a miscount of a steady thing score at least 2, since these programs read only the score."""
    counted = [name for branch in recipe.info.branches if branch.veto for name in branch.counts]
    if not counted:
        return
    veto = np.array(
        [[2 * (name in each.steady_counts) for name in counted] for each in recipe.info.products], np.float32
    )
    wrong = np.abs(probes["counts"] - probes["expected_counts"])
    probes["score"] = np.maximum(probes["score"], (wrong * veto[probes["product"]]).max(1))
    for node in graph.node:
        node.output[:] = ["veto.score" if name == "score" else name for name in node.output]
    graph.initializer.append(numpy_helper.from_array(veto, "veto.table"))
    graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), "veto.axis"))
    make = onnx.helper.make_node
    graph.node.extend(
        [
            make("Gather", ["veto.table", "product"], ["veto.row"]),
            make("Sub", ["counts", "expected_counts"], ["veto.difference"]),
            make("Abs", ["veto.difference"], ["veto.wrong"]),
            make("Mul", ["veto.wrong", "veto.row"], ["veto.each"]),
            make("ReduceMax", ["veto.each", "veto.axis"], ["veto.worst"], keepdims=0),
            make("Max", ["veto.score", "veto.worst"], ["score"]),
        ]
    )
