"""Proof that a backend computes what PyTorch computed: stored images and their stored outputs."""

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.runtime.backends.base import INPUT, Backend, Tensors
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.regions import filter_regions, final_map

# Allowed error, as a share of the expected value or of the limit, whichever is larger.
TOLERANCE = {"fp32": 0.001, "fp16": 0.03, "bf16": 0.05}
# Multiples of that for the parts of a score. Rounding adds most to the shortest distances, which decide nothing.
_SLACK = {"score": 1, "novelty": 1, "branches": 2, "map": 4}


def run_all(backend: Backend, frames: np.ndarray, batch: int) -> Tensors:
    """Outputs for any number of (N, H, W, 3) frames, on a graph that takes exactly `batch`."""
    runs = []
    for start in range(0, len(frames), batch):
        chunk = frames[start : start + batch]
        runs.append(backend.run(chunk if len(chunk) == batch else np.resize(chunk, (batch, *chunk.shape[1:]))))
    return {name: np.concatenate([run[name] for run in runs])[: len(frames)] for name in runs[0]}


def prove(backend: Backend, bundle: Bundle) -> float:
    """Run the probes, fail unless the backend agrees with them, and return its largest score error."""
    expected = bundle.probes()
    actual = run_all(backend, expected[INPUT], bundle.manifest.batch)
    tolerance = TOLERANCE[backend.precision]
    if config := bundle.manifest.config.region_filter:  # a threshold away, so checked on the backend's own maps
        for index, values in enumerate(actual["map"]):
            filtered = final_map({name: output[index] for name, output in actual.items()}, config)
            if _error(filtered[None], filter_regions(values, config)[None]) > tolerance:
                raise NcedgeError("its region filter disagrees with the reference on the probe images")
    return compare(actual, expected, tolerance, "it")


def compare(actual: Tensors, expected: Tensors, tolerance: float, subject: str) -> float:
    failure = f"{subject} disagrees with PyTorch on the probe images"
    if broken := [name for name, values in actual.items() if not np.isfinite(values).all()]:
        raise NcedgeError(f"{failure}: {broken[0]} is not finite")
    clear = np.abs(expected["score"] - 1) > tolerance
    if flipped := np.sum(clear & ((actual["score"] > 1) != (expected["score"] > 1))):
        raise NcedgeError(f"{failure}: {flipped} of {len(clear)} verdicts differ")
    if (actual["product"] != expected["product"]).any():
        raise NcedgeError(f"{failure}: it sees another product")
    errors = {name: _error(actual[name], expected[name]) for name in _SLACK}
    for name, error in errors.items():
        allowed = tolerance * _SLACK[name]
        if error > allowed:
            raise NcedgeError(f"{failure}: {name} is off by {error:.2%}, and {allowed:.1%} is allowed")
    return errors["score"]


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    axes = tuple(range(1, expected.ndim))
    scale = np.maximum(np.abs(expected).max(axis=axes, keepdims=True), 1)
    return float(np.max(np.abs(actual - expected) / scale))
