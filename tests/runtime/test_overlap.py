"""Decoding and resizing go on while the model runs."""

import json
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.diagnostics.latency import throughput
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.pipeline import Pipeline
from ncedge.sources.base import Feed, Frame
from ncedge.sources.running import inspect_sources
from tests.peers import eventually


@pytest.fixture
def model_awaits_next_image(monkeypatch):
    """The model's first run ends only once a second image has been prepared."""
    running, second, first = threading.Event(), threading.Event(), threading.Lock()
    prepare, run = Pipeline.prepare, CpuBackend.run

    def prepare_while_running(self, image, source=None):
        if first.acquire(blocking=False):
            return prepare(self, image, source)
        assert running.wait(30)
        prepared = prepare(self, image, source)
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


class Burst(Feed):
    """A camera whose frames all come at once."""

    def __init__(self, *images):
        super().__init__("burst", 60)
        self._images = images

    def _produce(self):
        for number, image in enumerate(self._images):
            self._put(Frame(str(number), image))

    def _silence(self):
        return None


def test_a_cameras_next_frame_is_prepared_while_the_model_runs(
    pipeline, model_awaits_next_image, good_image, bad_image
):
    with closing(inspect_sources(pipeline, [Burst(good_image, bad_image, good_image)])) as outcomes:
        results = [next(outcomes)[1].result for _ in range(3)]
    assert [(each.source, each.verdict) for each in results] == [("0", "pass"), ("1", "reject"), ("2", "pass")]


def test_what_was_prepared_ahead_serves_no_other_frame_or_pipeline(good_image, bad_image):
    one, other = (SimpleNamespace(prepare=lambda _, source, name=name: (name, source)) for name in ("one", "other"))
    with closing(iter(feed := Burst(*[good_image, bad_image] * 3))) as frames:
        first = next(frames)
        eventually(lambda: len(feed._waiting) == 5)
        assert first.prepared(one) == ("one", "0")
        next(frames)  # no part wants it
        assert next(frames).prepared(one) == ("one", "2")
        assert next(frames).prepared(other) == ("other", "3")
        assert [first.prepared(other), next(frames).prepared(other)] == [("other", "0"), ("other", "4")]


def test_an_unreadable_file_does_not_count_as_throughput(pipeline, good_image, tmp_path):
    with pytest.raises(NcedgeError, match="absent"):
        throughput(pipeline, [tmp_path / "absent.png"], runs=2)


def test_bench_gives_the_throughput_of_one_two_and_four_sources(ncedge, bundle):
    command = ("bench", bundle, "--runs", 2, "--warmup", 0, "--backend", "cpu")
    rates = json.loads(ncedge(*command, "--json")[1])["frames_per_second"]
    assert list(rates) == ["1", "2", "4"] and min(rates.values()) > 0
    assert ncedge(*command)[1].splitlines()[-2].split()[-3:] == ["1", "2", "4"]
