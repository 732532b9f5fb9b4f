"""INT8, from training to each backend."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper

from ncedge import Inspector, NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.export.exporter import export
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.runtime.backends import openvino, processor
from ncedge.runtime.backends.choice import BACKENDS, open_proven
from ncedge.runtime.backends.probes import compare
from ncedge.runtime.building import graph_precisions
from ncedge.runtime.bundle import Bundle
from ncedge.settings.config import Config
from ncedge.settings.loading import load_config
from ncedge.training import quantising
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, update
from tests.drawn import draw_cloth
from tests.kernel_plan import build_real_engine
from tests.runtime.test_backends import corrupt

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tests(model, plate):
    """Frames, and PyTorch's scores."""
    family = TrainedModel.load(model, torch.device("cpu")).families[0]
    frames = np.stack([preprocess(read_image(path), family.geometry) for path in images_in(plate / "test")])
    return frames, family.predict(frames, family.state())["score"]


@pytest.mark.parametrize(
    ("name", "convolving", "precision"),
    [*product(["openvino"], [False, True], ["int8", "fp32"]), *product(["cpu"], [False], ["int8", "fp16", "fp32"])],
)
def test_each_backend_gives_pytorchs_scores(name, convolving, precision, bundle, tests, monkeypatch):
    monkeypatch.setattr(openvino, "lacks_int8_instructions", lambda: convolving)
    backend = open_proven(BACKENDS[name], Bundle.open(bundle).families[0], precision)
    assert [backend.run(frame[None])["score"].item() for frame in tests[0]] == pytest.approx(tests[1], rel=0.02)


def test_a_scaled_branch_sees_a_smaller_frame_through_the_same_quantised_encoder(model, good_image):
    trained = TrainedModel.load(model, torch.device("cpu"))
    settings = trained.config.model_dump()
    settings["branches"]["smaller"] = settings["branches"]["pc"] | {"scale": 0.7}
    detector = replace(trained, config=Config.model_validate(settings)).new_family([good_image]).detector
    assert np.divide(detector.branches["smaller"].grid, detector.branches["pc"].grid) == pytest.approx(0.7, abs=0.2)
    assert all(encoder.is_quantised for encoder in detector.encoders.values())


def test_openvino_finds_every_int8_product_to_convolve(bundle):
    graph = openvino._openvino()[1].read_model(Bundle.open(bundle).families[0].graph("int8"))

    def convolutions():
        return sum(node.get_type_name() == "Convolution" for node in graph.get_ops())

    before = convolutions()
    openvino._multiply_by_convolving(graph)
    assert convolutions() - before == 2 * 6  # blocks, and the linear layers of each


def test_the_int8_graph_is_symmetric_and_the_fp32_graph_holds_only_floats(bundle):
    opened = Bundle.open(bundle)
    assert graph_precisions(opened) == ["fp32", "fp16", "int8"]
    int8, fp32 = (onnx.load(opened.families[0].graph(name)) for name in ("int8", "fp32"))
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in int8.graph.initializer}
    rounding = [node for node in int8.graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert len(rounding) > 40
    for values, step, zero in (node.input for node in rounding):
        assert constants[zero].dtype == np.int8 and not constants[zero].any()
        assert constants[step].ndim == (values in constants)  # per channel for weights, and otherwise per tensor
    graph = onnx.shape_inference.infer_shapes(fp32, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert TensorProto.INT8 not in types.values()
    assert {types[node.output[0]] for node in graph.node if node.op_type in ("MatMul", "Conv")} == {TensorProto.FLOAT}


def test_the_fp16_graph_rounds_as_often_and_keeps_sensitive_arithmetic_in_fp32(bundle):
    fp16, fp32 = (onnx.load(Bundle.open(bundle).families[0].graph(name)) for name in ("fp16", "fp32"))
    graph = onnx.shape_inference.infer_shapes(fp16, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    halves, others = (
        {node.op_type for node in graph.node if (types[node.output[0]] == TensorProto.FLOAT16) == halved}
        for halved in (True, False)
    )
    assert {"MatMul", "Conv"} <= halves and "Conv" not in others
    assert not halves & {"LayerNormalization", "Round", "Pow", "Sqrt", "ReduceSum", "TopK"}
    assert len({sum(node.op_type == "Round" for node in each.graph.node) for each in (fp16, fp32)}) == 1


def test_the_fp32_form_builds_as_an_engine(bundle):
    build_real_engine(bundle, "fp32")


@pytest.mark.parametrize(("wrong", "runs"), [("int8", "fp16"), ("fp16", "int8")])
def test_tensorrt_tries_fp16_and_then_int8(wrong, runs, simulation, own_bundle, good_image, bad_image):
    simulation.faults["tamper"] = lambda graph, out: out.update(score=out["score"] * (f"graph-{wrong}" not in graph))
    with Inspector(own_bundle, "tensorrt") as inspector:
        assert inspector.precision == runs and "graph-fp16" in str(simulation.builds[0])
        assert [inspector.inspect(path).verdict for path in (good_image, bad_image)] == ["pass", "reject"]


@pytest.mark.parametrize("name", ["cpu", "openvino"])
def test_wrong_integer_kernels_give_way_to_the_same_rounding_in_float(name, bundle, bad_image, monkeypatch, said):
    run = BACKENDS[name].run

    def saturating(self, frames):
        outputs = run(self, frames)
        return outputs | {"score": outputs["score"] * (0.9 if "int8" in self.precision else 1)}

    monkeypatch.setattr(BACKENDS[name], "run", saturating)
    with Inspector(bundle, name) as inspector:
        assert inspector.precision == "fp32" and inspector.inspect(bad_image).verdict == "reject"
    assert f"{name} (int8): it disagrees" in said[-1]


@pytest.mark.parametrize(
    ("factors", "power", "refused"),
    [([0.95], 1, False), ([0.93], 2, True), ([0.92], 3, False), ([0.87], 8, True), ([0.95] * 99, 8, True)],
)
def test_one_probe_may_be_further_off_than_all_together(factors, power, refused, bundle, monkeypatch):
    state = (family := Bundle.open(bundle).families[0]).state()
    state["calibration.exponent"] = np.where(state["calibration.weight"] > 0, power, 8)  # an idle branch does not count
    monkeypatch.setattr(type(family), "state", lambda _: state)
    expected = family.probes()
    order = np.argsort(-expected["score"] * (expected["novelty"] <= 1))[: len(factors)]
    (actual := family.probes())["score"][order] *= factors[: len(order)]
    with pytest.raises(NcedgeError, match="score is off") if refused else nullcontext():
        assert compare(actual, expected, family, "int8", "it") == pytest.approx(1 - factors[0], abs=1e-3)


def test_a_misplaced_map_is_still_noticed(bundle, monkeypatch):
    corrupt(monkeypatch, BACKENDS["cpu"], lambda outputs: {"map": outputs["map"][:, ::-1]})
    with pytest.raises(NcedgeError, match="map is off"):
        Inspector(bundle, "cpu")


@pytest.mark.parametrize(("flags", "told"), [("avx2 fma", True), ("avx2 avx512_vnni", False), ("fp asimddp", False)])
def test_a_cpu_without_int8_instructions_is_told_what_it_runs(flags, told, bundle, tmp_path, monkeypatch, said):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}\n")
    monkeypatch.setattr(processor, "_CPU_INFO", tmp_path / "cpuinfo")
    with Inspector(bundle, "cpu") as inspector:
        assert inspector.precision == "int8"
    assert any("no INT8 instructions" in message for message in said) == told


def test_an_update_keeps_the_scales_and_the_graphs(own_model, own_bundle, plate):
    before = Bundle.open(own_bundle).manifest.parts
    update(Job(images_in(plate / "test/good"), keep_suspects=True), own_model)
    after = export(own_model, own_bundle, replace=True).manifest.parts
    assert all(after[role] == before[role] for role in ("graph-int8", "graph-fp16", "graph-fp32"))
    assert after["state"] != before["state"]


def test_a_later_product_is_learned_with_the_first_scales(own_model, tmp_path):
    cloth = images_in(draw_cloth(tmp_path / "cloth", 12))
    update(Job(cloth), own_model)
    later = TrainedModel.load(own_model, torch.device("cpu")).families[1]
    assert all(encoder.is_quantised for encoder in later.detector.encoders.values())
    assert later.predict(preprocess(read_image(cloth[0]), later.geometry)[None], later.state())["score"] <= 1


def test_an_encoder_that_int8_would_spoil_stays_in_float(tiny_yaml, monkeypatch, said):
    monkeypatch.setattr(quantising, "_MOST_CHANGE", 0)
    assert not TrainedModel.blank("default", load_config(file=tiny_yaml), torch.device("cpu")).networks.scales
    assert "The encoder vit stays in float, because INT8 changes it too much" in said


def test_an_encoder_that_counts_stays_in_float(tiny_yaml, good_image):
    config = load_config(file=tiny_yaml, counts=[f"screw={good_image}:72,62,56,56"])
    scales = TrainedModel.blank("default", config, torch.device("cpu")).networks.scales
    assert {name.split(".")[0] for name in scales} == {"cnn"}
