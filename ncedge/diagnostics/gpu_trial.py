"""One backend in one precision: start, build, probes and timing. `gpu_check` runs it as a child process."""

import json
import logging
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.diagnostics.latency import benchmark, throughput
from ncedge.errors import describe
from ncedge.formats.storage import write_whole
from ncedge.runtime.backends.base import INPUT, Backend
from ncedge.runtime.backends.choice import BACKENDS
from ncedge.runtime.backends.probes import prove, run_all
from ncedge.runtime.backends.tensorrt import describe_gpu
from ncedge.runtime.bundle import Bundle, Family
from ncedge.runtime.pipeline import Pipeline

_WARMUP = 10


class Trial:
    """Its record is saved at each step, so that a crash leaves what was learned before it."""

    def __init__(self, path: Path) -> None:
        self._path, self._record = path, json.loads(path.read_bytes())

    def note(self, **facts: Any) -> None:
        self._record |= facts
        write_whole(self._path, json.dumps(self._record).encode())

    def run(self, folder: Path, paths: list[Path], runs: int) -> None:
        kind, families = BACKENDS[self._record["backend"]], Bundle.open(folder).families
        if kind.name == "tensorrt":
            self.note(gpu=describe_gpu())
        self.note(runtime=kind.survey())

        with ExitStack() as opened:
            self.note(step="build")
            start = time.perf_counter()
            backends = [opened.enter_context(closing(kind(each, self._record["precision"]))) for each in families]
            self.note(build_s=round(time.perf_counter() - start, 1), step="probes")

            self.note(probes=list(map(_probe_scores, backends, families)))
            self.note(probe_error=max(map(prove, backends, families)), step="timing")

            pipeline = Pipeline(folder, proven=backends)
            self.note(timing=(timing := benchmark(pipeline, paths, runs, _WARMUP)))
            self.note(timing=timing | {"frames_per_second": throughput(pipeline, paths, runs)}, step="close")
        self.note(step="done", error=None)


def _probe_scores(backend: Backend, family: Family) -> dict[str, Any]:
    """Each probe's scores beside PyTorch's, which shows the branch at fault. One that is not finite is None."""
    expected = family.probes()
    actual = run_all(backend, expected[INPUT], family.bundle.manifest.batch)

    def listed(values: np.ndarray) -> list[float | None]:
        return [round(value, 5) if np.isfinite(value) else None for value in values.tolist()]

    columns = {"score": (expected["score"], actual["score"])}
    for index, branch in enumerate(family.info.branches):
        columns[branch.name] = expected["branches"][:, index], actual["branches"][:, index]
    return {name: {"pytorch": listed(theirs), "here": listed(ours)} for name, (theirs, ours) in columns.items()}


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    (log := logging.getLogger("ncedge")).setLevel(logging.DEBUG)
    job = json.load(sys.stdin)
    trial = Trial(Path(job["record"]))
    try:
        trial.run(Path(job["folder"]), list(map(Path, job["paths"])), job["runs"])
    except Exception as error:
        log.exception("The trial failed")
        trial.note(error=describe(error))
