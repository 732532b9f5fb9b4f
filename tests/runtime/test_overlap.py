"""Decoding and resizing go on while the model runs."""

import json
import threading

import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.diagnostics.latency import throughput
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.pipeline import Pipeline


@pytest.fixture
def model_awaits_next_image(monkeypatch):
    """The model's first run ends only once a second image has been prepared."""
    running, second, first = threading.Event(), threading.Event(), threading.Lock()
    prepare, run = Pipeline.prepare, CpuBackend.run

    def prepare_while_running(self, image):
        if first.acquire(blocking=False):
            return prepare(self, image)
        assert running.wait(30)
        prepared = prepare(self, image)
        second.set()
        return prepared

    def run_until_prepared(self, frames):
        running.set()
        assert second.wait(30)
        return run(self, frames)

    monkeypatch.setattr(Pipeline, "prepare", prepare_while_running)
    monkeypatch.setattr(CpuBackend, "run", run_until_prepared)


def test_a_list_of_images_is_prepared_while_the_model_runs(inspector, model_awaits_next_image, good_image, bad_image):
    results = inspector.inspect_batch([good_image, bad_image, np.zeros(3), good_image])
    assert [result.verdict for result in results] == ["pass", "reject", "error", "pass"]
    assert inspector.inspect_batch([]) == []


def test_one_source_is_prepared_while_another_has_the_model(pipeline, model_awaits_next_image, good_image, monkeypatch):
    monkeypatch.setattr("ncedge.diagnostics.latency._SOURCES", (2,))
    assert throughput(pipeline, [good_image], runs=2)["2"] > 0


def test_an_unreadable_file_does_not_count_as_throughput(pipeline, good_image, tmp_path):
    with pytest.raises(NcedgeError, match="absent"):
        throughput(pipeline, [tmp_path / "absent.png"], runs=2)


def test_bench_gives_the_throughput_of_one_two_and_four_sources(ncedge, bundle):
    command = ("bench", bundle, "--runs", 2, "--warmup", 0, "--backend", "cpu")
    rates = json.loads(ncedge(*command, "--json")[1])["frames_per_second"]
    assert list(rates) == ["1", "2", "4"] and min(rates.values()) > 0
    assert ncedge(*command)[1].splitlines()[-2].split()[-3:] == ["1", "2", "4"]
