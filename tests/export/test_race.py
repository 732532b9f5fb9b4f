"""A machine times a quantised model's graphs once, and keeps the fastest. The clock is a simulation."""

import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from ncedge import Inspector
from ncedge.runtime.backends import race
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.building import build_for_target
from ncedge.runtime.bundle import Bundle


@pytest.fixture
def timing(monkeypatch):
    """A lap takes the `seconds` of its precision. `laps` counts them."""
    timing = SimpleNamespace(seconds={"int8": 0.4, "fp16": 0.6, "fp32": 0.2}, laps=Counter())

    def lap(backend, frames):
        timing.laps[backend.precision] += 1
        return timing.seconds[backend.precision] * (9 if timing.laps.total() == 2 else 1)  # one is held up

    monkeypatch.delenv(race.SWITCH)
    monkeypatch.setattr(race, "_lap_s", lap)
    return timing


def chosen(bundle, backend="cpu", **options):
    with Inspector(bundle, backend, **options) as inspector:
        return inspector.precision


def test_the_fastest_is_kept_until_the_runtime_changes_or_the_record_is_damaged(timing, bundle, tmp_path, monkeypatch):
    assert (chosen(bundle), timing.laps) == ("fp32", {"int8": 3, "fp32": 3})
    timing.seconds["fp32"] = 0.38  # within the noise of INT8, which is the favourite
    assert (chosen(bundle), timing.laps.total()) == ("fp32", 6)
    next(tmp_path.glob("user-cache/fastest/*")).write_bytes(b"\xff")
    assert (chosen(bundle), timing.laps.total()) == ("int8", 12)
    monkeypatch.setattr(CpuBackend, "survey", staticmethod(lambda: "a later release"))
    assert (chosen(bundle), timing.laps.total()) == ("int8", 18)


@pytest.mark.parametrize("has_won", [False, True])
def test_a_fast_graph_that_is_wrong_never_runs(has_won, timing, bundle, monkeypatch, said):
    assert not has_won or chosen(bundle) == "fp32"
    run = CpuBackend.run
    monkeypatch.setattr(
        CpuBackend, "run", lambda self, x: (out := run(self, x)) | {"score": out["score"] * (self.precision == "int8")}
    )
    assert chosen(bundle) == "int8" and any("cpu (fp32): it disagrees" in message for message in said)


def test_engines_built_ahead_race_and_the_loser_is_freed(timing, simulation, own_bundle, good_image, monkeypatch):
    (module := simulation.modules["tensorrt"]).__name__, module.__version__ = "tensorrt_rtx", "1.7"
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", module)
    build_for_target(Bundle.open(own_bundle), "rtx")
    with Inspector(own_bundle, "tensorrt") as inspector:
        assert (inspector.precision, simulation.gpu.graphs, len(simulation.builds)) == ("int8", 1, 2)
        assert inspector.inspect(good_image).verdict == "pass"
    assert not simulation.gpu.memory


def test_nothing_is_timed_where_the_user_has_chosen(timing, bundle, monkeypatch):
    assert chosen(bundle, precision="fp32") == "fp32"
    monkeypatch.setenv(race.SWITCH, "0")
    assert chosen(bundle) == "int8" and not timing.laps


def test_a_machine_that_cannot_keep_the_answer_still_starts(bundle, tmp_path, monkeypatch, said):
    monkeypatch.delenv(race.SWITCH)
    monkeypatch.setattr(race, "_ENOUGH_S", 0)
    (tmp_path / "user-cache").touch()
    assert any(message.endswith(f"so {winner} is used") for winner in [chosen(bundle)] for message in said)
