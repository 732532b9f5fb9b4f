import json

import cv2
import numpy as np
import onnx
import pytest
import torch

from ncedge import Inspector, NcedgeError
from ncedge.calibration.stored_limits import at_factor, store_limits
from ncedge.datasets.folders import images_in
from ncedge.export import exporter
from ncedge.runtime.backends.onnx_runtime import import_onnxruntime
from ncedge.runtime.bundle import Bundle
from ncedge.training.model import TrainedModel


@pytest.fixture(scope="module")
def model(float_model):
    return float_model


@pytest.fixture(scope="module")
def bundle(float_bundle):
    return float_bundle


def test_probes_hold_both_verdicts(bundle):
    assert set(Bundle.open(bundle).families[0].probes()["score"] > 1) == {True, False}


def test_export_fails_and_leaves_nothing_if_the_graph_disagrees_with_pytorch(model, own_bundle, monkeypatch):
    make, before = exporter.make_probes, Bundle.open(own_bundle).manifest
    monkeypatch.setattr(exporter, "make_probes", lambda *given: (p := make(*given)) | {"score": p["score"] * 1.002})
    with pytest.raises(NcedgeError, match="score is off by"):
        exporter.export(model, own_bundle, replace=True)
    assert Bundle.open(own_bundle).manifest == before


def test_graphs_hold_no_trace_of_the_exporting_machine(bundle):
    assert b".py" not in Bundle.open(bundle).families[0].graph("fp16").read_bytes()[:200_000]


def test_the_standalone_file_needs_only_its_metadata(ncedge, model, own_bundle, tmp_path, inspector, bad_image):
    assert ncedge("export", model, "-o", own_bundle, "--force", "--standalone", tmp_path / "one.onnx")[0] == 0
    session = import_onnxruntime().InferenceSession(tmp_path / "one.onnx")

    def score(pixels):
        return session.run(["score"], {"image": cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)[None]})[0].item()

    reference = json.loads((tmp_path / "one.output.json").read_text())
    assert score(cv2.imread(str(tmp_path / "one.input.png"))) == pytest.approx(reference["score"], rel=1e-3)
    width, height = json.loads(session.get_modelmeta().custom_metadata_map["ncedge.preprocessing"])["size"]
    pixels = cv2.imread(str(bad_image))
    while pixels.shape[1] > 2 * width:
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (pixels.shape[0] + 1) // 2))
    assert score(cv2.resize(pixels, (width, height))) == pytest.approx(inspector.inspect(bad_image).score, rel=1e-4)


def test_the_triton_config_fits_tritons_schema_and_the_graph(ncedge, model, own_bundle):
    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    from google.protobuf import text_format

    assert ncedge("export", model, "-o", own_bundle, "--force", "--target", "triton")[0] == 0
    folder = own_bundle / "triton/ncedge"
    config = text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
    assert config.name == folder.name and config.input[0].data_type == schema.TYPE_UINT8
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
    assert [(tensor.name, tuple(tensor.dims)) for tensor in config.input] == [
        ("image", Bundle.open(own_bundle).families[0].input_shape)
    ]
    assert [tensor.name for tensor in config.output] == [
        v.name for v in onnx.load(folder / "1/model.onnx").graph.output
    ]


@pytest.mark.slow
def test_a_score_does_not_depend_on_its_batch(model, tmp_path, plate, inspector):
    paths = images_in(plate / "test")
    with Inspector(exporter.export(model, tmp_path / "bundle", "fp32", batch=4).folder, "openvino") as batched:
        results = batched.inspect_batch([*paths, np.zeros(3)])
        assert batched.inspect(paths[5]).score == pytest.approx(results[5].score, rel=1e-5)
    assert results.pop().verdict == "error"
    assert [r.score for r in results] == pytest.approx([inspector.inspect(path).score for path in paths], rel=1e-3)


@pytest.mark.parametrize(("limit", "message"), [(1e9, "passes even grossly"), (1e-3, "rejects its own")])
def test_a_model_with_one_answer_is_not_exported(model, limit, message):
    family = TrainedModel.load(model, torch.device("cpu")).families[0]
    state = family.state() | {"calibration.limit": torch.tensor([limit]), "product.radius": torch.tensor([4.0])}
    with pytest.raises(NcedgeError, match=message):
        exporter.make_probes(family, state, quantised=False)


def test_probes_keep_a_reject_however_far_the_limit_rises(own_bundle):
    bundle = Bundle.open(own_bundle)
    store_limits(bundle, {"plate": at_factor(bundle.manifest.products[0], 1000)}, {})
    assert set(Bundle.open(own_bundle).families[0].probes()["score"] > 1) == {True, False}
    Inspector(own_bundle, "cpu").close()
