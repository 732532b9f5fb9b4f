"""One contract for every backend: on the CPU, on the simulated GPU, and on a real one where there is one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ncedge import Inspector, NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.models.device import pick_device
from ncedge.runtime.backends import choice
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.backends.openvino import OpenVinoBackend
from ncedge.runtime.backends.probes import TOLERANCE
from ncedge.training.model import TrainedModel

REAL_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("tensorrt", "cuda")]


@pytest.fixture(params=["cpu", "openvino", "simulation", *REAL_GPU])
def backend(request):
    if request.param == "simulation":
        request.getfixturevalue("simulation")
        return "tensorrt"
    available, why = choice.survey()[request.param]
    if not available:
        pytest.skip(why)
    return request.param


@pytest.fixture(scope="module")
def pytorch_scores(model, plate):
    loaded, paths = TrainedModel.load(model, torch.device("cpu")).families[0], images_in(plate / "test")
    frames = np.stack([preprocess(read_image(path), loaded.geometry) for path in paths])
    return dict(zip(paths, loaded.predict(frames, loaded.state())["score"], strict=True))


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_scores_are_pytorchs(backend, precision, own_bundle, pytorch_scores):
    with Inspector(own_bundle, backend, precision=precision) as inspector:
        assert inspector.backend == backend
        assert precision == "auto" or inspector.precision == "fp32"
        for path, expected in pytorch_scores.items():
            assert inspector.inspect(path).score == pytest.approx(expected, rel=TOLERANCE[inspector.precision])


def test_threads_get_their_own_results(backend, own_bundle, pytorch_scores):
    with Inspector(own_bundle, backend) as inspector, ThreadPoolExecutor(6) as pool:
        alone = [inspector.inspect(path).score for path in pytorch_scores]
        assert [result.score for result in pool.map(inspector.inspect, [*pytorch_scores] * 4)] == alone * 4


def test_a_closed_inspector_passes_nothing(backend, own_bundle, good_image):
    with Inspector(own_bundle, backend) as inspector:
        assert inspector.inspect(good_image).verdict == "pass"
    inspector.close()
    assert inspector.inspect(good_image).verdict == "error"


def corrupt(monkeypatch, kind, change):
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda self, frames: (outputs := run(self, frames)) | change(outputs))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda outputs: {"score": outputs["score"] * 0}, "verdicts differ"),
        (lambda outputs: {"branches": outputs["branches"] * 1.01}, "branches is off"),
        (lambda outputs: {"map": outputs["map"][:, ::-1]}, "map is off"),
        (lambda outputs: {"score": outputs["score"] * np.nan}, "not finite"),
        (lambda outputs: {"product": outputs["product"] + 1}, "another product"),
    ],
)
def test_a_backend_that_computes_wrongly_is_refused(bundle, monkeypatch, change, cause):
    corrupt(monkeypatch, CpuBackend, change)
    with pytest.raises(NcedgeError, match=cause):
        Inspector(bundle, "cpu")


def test_auto_falls_back_in_the_open_and_a_name_never_does(bundle, monkeypatch, said):
    monkeypatch.setattr(choice, "BACKENDS", {"openvino": OpenVinoBackend, "cpu": CpuBackend})
    corrupt(monkeypatch, OpenVinoBackend, lambda outputs: {"score": outputs["score"] / 2})
    assert Inspector(bundle).backend == "cpu"
    assert "Running cpu" in said[0] and "openvino (fp32): it disagrees with PyTorch" in said[0]
    with pytest.raises(NcedgeError, match="openvino"):
        Inspector(bundle, "openvino")


@pytest.mark.parametrize("output", ["score", "branches", "map", "novelty"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_is_an_error(inspector, good_image, monkeypatch, output, value):
    corrupt(monkeypatch, CpuBackend, lambda outputs: {output: np.full_like(outputs[output], value)})
    result = inspector.inspect(good_image)
    assert (result.verdict, result.score) == ("error", None)
    assert output in result.reason


def test_a_backend_that_raises_gives_an_error(inspector, good_image, monkeypatch):
    corrupt(monkeypatch, CpuBackend, lambda _: 1 / 0)
    assert inspector.inspect(good_image).verdict == "error"


def test_cuda_is_refused_when_onnx_runtime_hands_back_the_cpu(bundle, monkeypatch, recwarn):
    if choice.survey()["cuda"][0]:
        pytest.skip("CUDA works here")
    monkeypatch.setattr(choice.CudaBackend, "survey", staticmethod(lambda: "listed"))
    with pytest.raises(NcedgeError, match="offered the CPU"):
        Inspector(bundle, "cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
def test_pytorch_on_cuda_agrees_with_the_cpu(model, pytorch_scores):
    loaded = TrainedModel.load(model, pick_device("cuda")).families[0]
    frames = np.stack([preprocess(read_image(path), loaded.geometry) for path in pytorch_scores])
    assert loaded.predict(frames, loaded.state())["score"] == pytest.approx([*pytorch_scores.values()], rel=1e-3)
