"""Latency from a file's bytes to the verdict, stage by stage, and the throughput of several sources."""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ncedge.errors import NcedgeError
from ncedge.imaging.decoding import encode_image
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.pipeline import ImageInput, Inspection, Pipeline

STAGES = ("decode", "preprocess", "model", "postprocess")
_SOURCES = (1, 2, 4)
_THROUGHPUT_S = 1.0  # for each number of sources, after which no frame is begun


def percentiles(milliseconds: Sequence[float]) -> dict[str, float]:
    values = np.percentile(milliseconds, [50, 95, 99, 100]).round(3).tolist()
    return dict(zip(("p50_ms", "p95_ms", "p99_ms", "max_ms"), values, strict=True))


def benchmark(pipeline: Pipeline, paths: Sequence[Path], runs: int, warmup: int) -> dict[str, Any]:
    """The record that `ncedge bench --json` prints. With no paths, the bundle's probes stand in."""
    batch = pipeline.bundle.manifest.batch
    images = cycle(paths or _probe_files(pipeline))
    timed = []
    for run in range(-warmup, runs):
        group = list(islice(images, batch))
        inspections = pipeline.finish([pipeline.prepare(image) for image in group])
        _refuse_errors(inspections)
        if run >= 0:  # a batch's frames take turns in every stage but the model
            laps = {stage: [each.stages_ms[stage] for each in inspections] for stage in STAGES}
            timed.append({stage: min(ms) if stage == "model" else sum(ms) for stage, ms in laps.items()})
    return {
        "backend": pipeline.backend.name,
        "device": pipeline.backend.device,
        "precision": pipeline.backend.precision,
        "power_mode": power_mode(),
        "images": "files" if paths else "probes",
        "batch": batch,
        "runs": runs,
        **percentiles([sum(laps.values()) - laps["decode"] for laps in timed]),
        "stages": {stage: percentiles([laps[stage] for laps in timed]) for stage in STAGES},
        "images_per_second": round(1000 * batch * runs / sum(sum(laps.values()) for laps in timed), 2),
        "peak_memory_mb": peak_memory_mb(),
    }


def throughput(pipeline: Pipeline, paths: Sequence[Path], runs: int) -> dict[str, float]:
    """Frames per second in all, by the number of sources. Each is a thread that inspects one file after another."""
    images: Sequence[ImageInput] = paths or _probe_files(pipeline)

    def follow(first: int, frames: int, deadline: float) -> int:
        for done in range(1, frames + 1):
            _refuse_errors([pipeline.inspect(images[(first + done) % len(images)])])
            if time.perf_counter() > deadline:
                break
        return done

    rates = {}
    for sources in _SOURCES:
        share, start = -(-runs // sources), time.perf_counter()
        with ThreadPoolExecutor(sources) as pool:
            counts = [pool.submit(follow, index * share, share, start + _THROUGHPUT_S) for index in range(sources)]
        rates[str(sources)] = round(sum(count.result() for count in counts) / (time.perf_counter() - start), 2)
    return rates


def _refuse_errors(inspections: Sequence[Inspection]) -> None:
    if failed := next((each.result for each in inspections if each.result.verdict == "error"), None):
        raise NcedgeError(f"{failed.source or 'a probe'}: {failed.reason}")


def _probe_files(pipeline: Pipeline) -> list[ImageInput]:
    """Each probe as the JPEG file of a camera with its product's frame shape."""
    files: list[ImageInput] = []
    for family in pipeline.bundle.families:
        probes = family.probes()
        for frame, product in zip(probes[INPUT], probes["product"], strict=True):
            aspect = np.sqrt(np.prod(family.info.products[product].aspect))
            x, y, width, height = family.info.geometry.roi or (0, 0, round(aspect * len(frame)), len(frame))
            pixels = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), (width, height))
            files.append(encode_image(cv2.copyMakeBorder(pixels, y, 0, x, 0, cv2.BORDER_REPLICATE), ".jpg"))
    return files


def peak_memory_mb() -> int | None:
    """The most host memory that this process has held. Windows does not say."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def power_mode() -> str | None:
    """A Jetson's power mode, which changes its speed severalfold."""
    if not (tool := shutil.which("nvpmodel")):
        return None
    lines = subprocess.run([tool, "-q"], capture_output=True, text=True).stdout.splitlines()
    return next((line.partition(":")[2].strip() for line in lines if "Power Mode" in line), None)
