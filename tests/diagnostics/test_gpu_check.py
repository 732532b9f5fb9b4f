"""`ncedge gpu-check`, with its real child processes, on the simulated GPU and on none."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ncedge.diagnostics import gpu_check
from ncedge.runtime.building import graph_precisions
from ncedge.runtime.bundle import Bundle

SIMULATION = "from tests.simulation.process import install; install({!r})"


@pytest.fixture
def check(ncedge, own_bundle, tmp_path, monkeypatch):
    """Run the command, with children that lack PyTorch and first run some code."""

    def run(prelude, bundle=own_bundle):
        (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(torch=None, onnx=None)\n{prelude}")
        status, out, err = ncedge("gpu-check", bundle, "--runs", 2)
        return status, out + err, json.loads(Path("ncedge-gpu.json").read_bytes())

    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return run


def test_each_precision_is_built_proven_and_timed(check, own_bundle):
    status, said, report = check(SIMULATION.format(None))
    assert (status, report["passed"], report["error"]) == (0, True, None)
    assert "tensorrt (fp16) on Simulated GPU" in said and "ncedge-gpu.json" in said
    assert report["bundle"]["checksum"] == Bundle.open(own_bundle).manifest.checksum
    assert len(list(own_bundle.glob("engines/*.engine"))) == 2
    for trial, precision in zip(report["trials"], ("fp32", "fp16"), strict=True):
        assert (trial["step"], trial["error"], trial["timing"]["precision"]) == ("done", None, precision)
        assert (trial["gpu"]["multiprocessors"], trial["gpu"]["driver_cuda"]) == (8, "12.6")
        assert list(trial["timing"]["stages"]) == ["decode", "preprocess", "model", "postprocess"]
        assert list(trial["timing"]["frames_per_second"]) == ["1", "2", "4"]
        scores = trial["probes"][0]["score"]
        assert scores["here"] == pytest.approx(scores["pytorch"], rel=0.03) and trial["probe_error"] < 0.03


@pytest.mark.parametrize(
    ("fault", "step", "error", "logged"),
    [
        ("unbuildable", "build", "no tactic fits", "[W] a hint"),
        ("crash", "build", "crashed", "in _record"),
        ("wrong", "probes", "disagrees with PyTorch", "Building the fp16 engine"),
        ("nan", "probes", "score is not finite", "Building the fp16 engine"),
    ],
)
def test_a_failing_engine_is_reported_and_spares_the_other(check, fault, step, error, logged):
    status, said, report = check(SIMULATION.format(fault))
    fp32, fp16 = report["trials"]
    assert (status, report["passed"], fp32["error"], fp16["step"]) == (1, False, None, step)
    assert error in fp16["error"] and error in said and "timing" not in fp16
    assert any(logged in line for line in fp16["log"])
    assert ("probes" in fp16) == (step == "probes")


def test_a_machine_without_a_gpu_still_gets_a_report(check):
    status, said, report = check("sys.modules['pycuda'] = None")
    assert status == 1 and "pycuda is not installed" in said
    assert [trial["step"] for trial in report["trials"][:2]] == ["start", "start"]
    assert report["machine"]["python"] and "numpy" in report["machine"]["packages"]


def test_an_interrupted_check_leaves_its_report(check, monkeypatch):
    def interrupted(*_, stdout, **__):
        stdout.write(b"last words")
        raise KeyboardInterrupt

    monkeypatch.setattr(gpu_check, "subprocess", SimpleNamespace(run=interrupted))
    status, _, report = check("")
    assert status and (report["passed"], report["error"]) == (False, "it did not finish")
    assert report["trials"][0]["log"] == ["last words"]


def test_a_damaged_bundle_is_reported(check, own_bundle):
    Bundle.open(own_bundle).families[0].graph("fp16").write_bytes(b"")
    for _ in range(2):  # an earlier report is replaced
        status, said, report = check("")
        assert (status, report["trials"]) == (1, []) and "graph-fp16" in report["error"] and "graph-fp16" in said


def test_the_report_replaces_no_other_file(ncedge, own_bundle):
    status, _, err = ncedge("gpu-check", own_bundle, "-o", own_bundle / "manifest.json")
    assert status == 2 and "not an earlier report" in err and Bundle.open(own_bundle)


def test_only_the_precisions_in_a_bundle_are_tried(bundle):
    opened = Bundle.open(bundle)
    assert graph_precisions(opened) == ["fp32", "fp16"]
    del opened.manifest.parts["graph-fp16"]
    assert graph_precisions(opened) == ["fp32"]
