"""A wrong count of a steady thing never passes, on a station or in a self-contained file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from ncedge import Inspector, Model, NcedgeError
from ncedge.formats.products import is_steady
from ncedge.formats.storage import digest
from ncedge.runtime.backends.onnx_runtime import CpuBackend, import_onnxruntime
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline
from ncedge.training import family
from tests.formats.test_storage import rewrite


@pytest.fixture
def old(tmp_path):
    """A model whose random encoder sees 7 screws on average, and 8 in the good image."""
    return shutil.copytree(Path(__file__).parents[1] / "releases/format-1", tmp_path / "old")


@pytest.mark.parametrize(
    ("counts", "steady"),
    [([1] * 20, True), ([0] * 20, True), ([4] * 99 + [3], True), ([4] * 18 + [3] * 2, False), ([3, 5] * 10, False)],
)
def test_a_count_is_steady_if_nearly_every_good_image_has_it(counts, steady):
    assert is_steady(np.mean(counts), max(np.std(counts), 0.3), 0.3) == steady


def test_the_first_formats_bundles_know_their_steady_counts_from_their_state(old):
    assert Bundle.open(old / "bundle").manifest.products[0].steady_counts == ()
    state = Bundle.open(old / "bundle").families[0].state()
    state["count.usual"], state["count.deviation"] = (
        state["count.usual"].round(),
        np.full_like(state["count.usual"], 0.3),
    )
    save_file(state, path := next(old.glob("bundle/state-*")))
    rewrite(old / "bundle", lambda stored: stored["parts"]["state"].update(sha256=digest(path)))
    assert Bundle.open(old / "bundle").manifest.products[0].steady_counts == ("screw",)


@pytest.mark.slow
def test_a_miscount_under_the_limit_is_rejected(old, monkeypatch):
    monkeypatch.setattr(family, "is_steady", lambda *_: True)
    bundle = Model(old / "model").export(old / "new", target="onnx", precision="fp32", standalone=old / "one.onnx")
    inspection = Pipeline(bundle, "cpu").inspect(old / "images/good.png")
    result = inspection.result
    assert result.score < 1 and (result.verdict, result.reason) == ("reject", "screw: 8, expected 7")
    session = import_onnxruntime().InferenceSession(old / "one.onnx")
    assert session.run(["score"], {"image": inspection.frame[None]})[0].item() == 2


def test_a_backend_that_counts_wrongly_is_refused(old, monkeypatch):
    run = CpuBackend.run
    monkeypatch.setattr(CpuBackend, "run", lambda *given: (found := run(*given)) | {"counts": found["expected_counts"]})
    with pytest.raises(NcedgeError, match="counts differently"):
        Inspector(old / "bundle", "cpu")
