"""Proof that a backend computes what PyTorch computed: stored images and their stored outputs."""

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.runtime.backends.base import INPUT, Backend, Tensors
from ncedge.runtime.bundle import Family
from ncedge.runtime.regions import filter_regions, final_map

# Allowed error, as a share of the expected value or of the limit, whichever is larger.
TOLERANCE = {"fp32": 0.001, "fp16": 0.03, "bf16": 0.05, "int8": 0.03}
# Multiples of that for the parts of a score. Rounding adds most to the shortest distances, which decide nothing.
_SLACK = {"score": 1, "novelty": 1, "branches": 2, "map": 4}
# Tipped levels move each probe by chance, while a fault moves them all. So where encoders round, the tolerance holds
# for the mean over the probes, and a single one gets this multiple of it.
_LONE_PROBE = 4
_LONE_SCORE = 2  # for the score, which decides, unless calibration magnifies its errors more than that
_EXACT = {
    "product": "it sees another product",
    "counts": "it counts differently",
    "expected_counts": "it expects other counts",
}


def tolerance_of(family: Family, precision: str) -> float:
    """Where encoders round, a difference in the last digit can tip a level, in any precision."""
    return TOLERANCE["int8" if family.bundle.manifest.quantised else precision]


def lone_tolerance(family: Family, precision: str) -> float:
    """The allowed error in any one score."""
    if not family.bundle.manifest.quantised:
        return TOLERANCE[precision]
    state = family.state()  # a branch's power multiplies its error
    steepest = state["calibration.exponent"][state["calibration.weight"] > 0].max()
    return TOLERANCE["int8"] * float(np.clip(steepest, _LONE_SCORE, _LONE_PROBE))


def run_all(backend: Backend, frames: np.ndarray, batch: int) -> Tensors:
    """Outputs for any number of (N, H, W, 3) frames, on a graph that takes exactly `batch`."""
    runs = []
    for start in range(0, len(frames), batch):
        chunk = frames[start : start + batch]
        runs.append(backend.run(chunk if len(chunk) == batch else np.resize(chunk, (batch, *chunk.shape[1:]))))
    return {name: np.concatenate([run[name] for run in runs])[: len(frames)] for name in runs[0]}


def prove(backend: Backend, family: Family) -> float:
    """Run the probes, fail unless the backend agrees with them, and return its largest score error."""
    expected = family.probes()
    actual = run_all(backend, expected[INPUT], family.bundle.manifest.batch)
    tolerance = tolerance_of(family, backend.precision)
    if config := family.bundle.manifest.region_filter:  # a threshold away, so checked on the backend's own maps
        for index, values in enumerate(actual["map"]):
            filtered = final_map({name: output[index] for name, output in actual.items()}, config)
            if _errors(filtered[None], filter_regions(values, config)[None]).item() > tolerance:
                raise NcedgeError("its region filter disagrees with the reference on the probe images")
    return compare(actual, expected, family, backend.precision, "it")


def holds_a_reject(probes: Tensors, quantised: bool) -> bool:
    """Whether the probes would expose a backend that passes everything, in any precision."""
    return bool(probes["score"].max() > 1 + (_LONE_PROBE * TOLERANCE["int8"] if quantised else max(TOLERANCE.values())))


def compare(actual: Tensors, expected: Tensors, family: Family, precision: str, subject: str) -> float:
    failure, tolerance = f"{subject} disagrees with PyTorch on the probe images", tolerance_of(family, precision)
    if broken := [name for name, values in actual.items() if not np.isfinite(values).all()]:
        raise NcedgeError(f"{failure}: {broken[0]} is not finite")
    lone = lone_tolerance(family, precision)
    clear = np.abs(expected["score"] - 1) > lone
    if flipped := np.sum(clear & ((actual["score"] > 1) != (expected["score"] > 1))):
        raise NcedgeError(f"{failure}: {flipped} of {len(clear)} verdicts differ")
    known = expected["novelty"] <= 1  # an unknown frame may be about as far from two products
    for name, mistake in _EXACT.items():
        if name in expected and (actual[name][known] != expected[name][known]).any():
            raise NcedgeError(f"{failure}: {mistake}")
    errors = {name: _errors(actual[name][known], expected[name][known]) for name in _SLACK}
    widest = tolerance * (_LONE_PROBE if family.bundle.manifest.quantised else 1)
    for name, each in errors.items():
        most = lone if name == "score" else widest
        for error, share in ((each.max(initial=0), most), (each.sum() / max(1, each.size), tolerance)):
            if error > (allowed := share * _SLACK[name]):
                raise NcedgeError(f"{failure}: {name} is off by {error:.2%}, and {allowed:.1%} is allowed")
    return float(errors["score"].max(initial=0))


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(probes,): the largest error in each."""
    axes = tuple(range(1, expected.ndim))
    return np.asarray(np.abs(actual - expected).max(axis=axes) / np.maximum(np.abs(expected).max(axis=axes), 1))
