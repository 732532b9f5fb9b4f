"""One ONNX file with everything baked in, for programs that do not use ncedge's runtime."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper, parser

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import role_in
from ncedge.formats.storage import write_whole
from ncedge.imaging.decoding import write_image
from ncedge.imaging.pixel_formats import COLOURED, VIVID
from ncedge.imaging.preprocessing import BLANK_RANGE
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.onnx_runtime import import_onnxruntime
from ncedge.runtime.backends.probes import compare, lone_tolerance
from ncedge.runtime.bundle import LARGE_GRAPH, Bundle, Family
from ncedge.runtime.findings import aspect_range

PREPROCESSING = (
    "Apply EXIF rotation. Crop to roi (x, y, width, height) if there is one. Scale 16-bit values by "
    "255 / (2^bit_depth - 1) and round. While a side is more than twice its target, cv::resize that side to "
    "(side + 1) / 2 with INTER_LINEAR, both sides in one call where both are. Then cv::resize to size "
    "(width, height) with INTER_LINEAR. With a focus, first cut the image into 3 x 3 blocks at "
    "int(share * side) for its source shares (left, right, top, bottom), and resize each block in this way "
    "to lie between the same cuts in its input pixels. Convert to RGB. Do not normalise."
)
VERDICT = (
    "Pass only if every output is finite and score <= 1. Before that, refuse a frame whose width / height, after "
    "cropping, is outside the product's range in aspects."
)
# The station's checks beside the score. Each one that fails raises the score to 2, since programs read only that.
_CHECKS = """
checks (uint8[N, H, W, 3] image, float[N] model_score) => (float[N] score)
<int64[1] channels = {{3}}, int64[2] cells = {{1, 2}}, float[3] luma = {{0.299, 0.587, 0.114}}, float two = {{2}},
 float blank_range = {{{blank}}}, float vivid = {{{vivid}}}, float least_spread = {{{least_spread}}},
 float most_coloured = {{{most_coloured}}}, float review = {{{review}}}, float over = {{1.000001}}> {{
    pixels = Cast <to = 1> (image)
    grey = MatMul (pixels, luma)
    brightest = ReduceMax <keepdims = 0> (grey, cells)
    darkest = ReduceMin <keepdims = 0> (grey, cells)
    contrast = Sub (brightest, darkest)
    blank = LessOrEqual (contrast, blank_range)
    highest = ReduceMax <keepdims = 0> (pixels, channels)
    lowest = ReduceMin <keepdims = 0> (pixels, channels)
    spread = Sub (highest, lowest)
    widest = ReduceMax <keepdims = 0> (spread, cells)
    lost_colour = Less (widest, least_spread)
    is_vivid = Greater (spread, vivid)
    vivid_cells = Cast <to = 1> (is_vivid)
    coloured = ReduceMean <keepdims = 0> (vivid_cells, cells)
    gained_colour = GreaterOrEqual (coloured, most_coloured)
    wrong_mode = Or (lost_colour, gained_colour)
    unusable = Or (blank, wrong_mode)
    {counting}
    in_review = Greater (model_score, review)
    held_back = Max (model_score, over)
    reviewed = Where (in_review, held_back, model_score)
    raised = Max (model_score, two)
    score = Where (failed, raised, reviewed)
}}
"""
_COUNTING = """
    steady = Gather (steady_counts, product)
    difference = Sub (counts, expected_counts)
    wrong = Mul (difference, steady)
    concepts = Constant <value_ints = [1]> ()
    miscounts = ReduceL1 <keepdims = 0> (wrong, concepts)
    miscounted = Cast <to = 9> (miscounts)
    failed = Or (unusable, miscounted)
"""


def standalone_files(path: Path) -> tuple[Path, Path, Path]:
    """The graph, its reference input and its reference output."""
    return path, path.with_suffix(".input.png"), path.with_suffix(".output.json")


def standalone_graphs(path: Path, families: int) -> list[Path]:
    """A file for each family, since each has an input of its own: part.onnx, part-2.onnx and so on."""
    return [path.with_stem(role_in(index, path.stem)) for index in range(families)]


def write_standalone_files(bundle: Bundle, path: Path) -> None:
    for family, graph in zip(bundle.families, standalone_graphs(path, len(bundle.families)), strict=True):
        write_standalone(family, graph)


def belongs_to(path: Path, folder: Path) -> bool:
    """Whether a file was written from the bundle in this folder, and not from a copy of it."""
    try:
        metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    except DecodeError:
        return False
    return metadata.get("ncedge.folder") == json.dumps(_way_back(path, folder))


def _way_back(path: Path, folder: Path) -> str:
    return os.path.relpath(folder.resolve(), path.resolve().parent)


def write_standalone(family: Family, path: Path) -> None:
    """Write the FP32 graph with the family's state as constants, once it has passed the probes."""
    manifest, state, probes = family.bundle.manifest, family.state(), family.probes()
    if family.graph("fp32").name == LARGE_GRAPH:
        raise NcedgeError("this model is over 2 GB, which is too large for one ONNX file")
    model = onnx.load(family.graph("fp32"))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in state.items())
    del model.graph.input[1:]
    del model.graph.value_info[:]
    _add_checks(model.graph, family)
    metadata = {
        "preprocessing": family.info.geometry.model_dump(include={"size", "roi", "focus", "bit_depth"})
        | {"layout": "NHWC", "dtype": "uint8", "channels": "RGB", "steps": PREPROCESSING},
        "verdict": VERDICT,
        "branches": [branch.name for branch in family.info.branches],
        "products": [product.name for product in family.info.products],
        "aspects": [aspect_range(product) for product in family.info.products],
        "bundle": manifest.checksum,
        "folder": _way_back(path, family.bundle.folder),
    }
    onnx.helper.set_model_props(model, {f"ncedge.{key}": json.dumps(value) for key, value in metadata.items()})
    data = model.SerializeToString()

    index = int((probes["score"] * (probes["novelty"] <= 1)).argmax())
    expected = {name: values[[index] * manifest.batch] for name, values in probes.items()}
    session = import_onnxruntime().InferenceSession(data, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    actual = dict(zip(names, session.run(names, {INPUT: expected[INPUT]}), strict=True))
    compare(actual | {"score": actual["model_score"]}, expected, family, "fp32", "the self-contained graph")

    graph, image, record = standalone_files(path)
    write_whole(graph, data)
    write_image(image, cv2.cvtColor(probes[INPUT][index], cv2.COLOR_RGB2BGR))
    raised = actual["score"] != actual["model_score"]
    expected |= {"model_score": expected["score"], "score": np.where(raised, actual["score"], expected["score"])}
    reference = {name: np.asarray(expected[name][0]).tolist() for name in names}
    write_whole(record, json.dumps(reference | {"tolerance": lone_tolerance(family, "fp32")}).encode())


def _add_checks(graph: onnx.GraphProto, family: Family) -> None:
    """The output `score` takes in the checks, and `model_score` is what it was before."""
    counted = [name for branch in family.info.branches if branch.veto for name in branch.counts]
    colour = (known := family.info.geometry.pixel_format) and known.colour
    checks = parser.parse_graph(
        _CHECKS.format(
            blank=BLANK_RANGE,
            vivid=VIVID,
            least_spread=int(colour == "colour"),
            most_coloured=COLOURED if colour == "grey" else 2,
            review=family.bundle.manifest.review or 1,
            counting=_COUNTING if counted else "failed = Identity (unusable)",
        )
    )
    if counted:
        steady = [[name in product.steady_counts for name in counted] for product in family.info.products]
        checks.initializer.append(numpy_helper.from_array(np.array(steady, np.float32), "steady_counts"))
    shared = {INPUT, "model_score", *(output.name for output in graph.output)}
    for node in graph.node:
        node.output[:] = ["model_score" if name == "score" else name for name in node.output]
    for names in (each for node in checks.node for each in (node.input, node.output)):
        names[:] = [name if name in shared else f"checks.{name}" for name in names]
    for tensor in checks.initializer:
        tensor.name = f"checks.{tensor.name}"
    graph.node.extend(checks.node)
    graph.initializer.extend(checks.initializer)
    graph.output.append(next(output for output in graph.output if output.name == "score"))
    graph.output[-1].name = "model_score"
