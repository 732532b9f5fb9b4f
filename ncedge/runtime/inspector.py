"""The runtime's front door."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.errors import ImageError, NcedgeError, UsageError, describe
from ncedge.runtime.backends.choice import open_backend
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.images import decode_image, read_image
from ncedge.runtime.preprocessing import preprocess
from ncedge.runtime.probes import run_all
from ncedge.runtime.result import Result
from ncedge.runtime.sources import Frame
from ncedge.runtime.verdicts import Judge

Image = str | os.PathLike[str] | bytes | np.ndarray


@dataclass
class _Job:
    """One image on its way through the stages. It is an error until the last stage says otherwise."""

    source: str | None
    shape: tuple[int, ...] = ()
    frame: np.ndarray | None = None
    fields: dict[str, Any] = field(default_factory=lambda: {"verdict": "error", "reason": "not inspected"})
    stages_ms: dict[str, float] = field(default_factory=dict)

    def lap(self, stage: str, start: float) -> float:
        now = time.perf_counter()
        self.stages_ms[stage] = 1000 * (now - start)
        return now

    def result(self) -> Result:
        latency = sum(ms for stage, ms in self.stages_ms.items() if stage != "decode")
        return Result(
            source=self.source,
            **self.fields,
            latency_ms=round(latency, 3),
            _stages_ms=self.stages_ms,
            _frame=self.frame,
        )


class Inspector:
    """Inspects images with a bundle. Safe to call from several threads.

    Args:
        bundle: The folder that `ncedge export` wrote.
        backend: `tensorrt`, `cuda`, `openvino` or `cpu`; `auto` takes the first of them that works.
        precision: `fp32`, or `auto` for reduced precision where the bundle allows it and it passes.
        review: Scores between this and 1 get the verdict `review`. The bundle's own by default.
        min_region: Structural defects below this area, in source pixels, pass. The bundle's own by default.

    Raises:
        NcedgeError: The bundle is damaged, or no backend reproduces its probes.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        backend: str = "auto",
        *,
        precision: str = "auto",
        review: float | None = None,
        min_region: int | None = None,
    ) -> None:
        if review is not None and not 0 < review <= 1:
            raise UsageError(f"the review band must start above 0 and at most at 1, not at {review}")
        self._bundle = Bundle.open(Path(bundle))
        manifest = self._bundle.manifest
        self._judge = Judge(
            manifest,
            self._bundle.state()["calibration.weight"],
            self._bundle.ignored(),
            manifest.review if review is None else review,
            manifest.min_region if min_region is None else min_region,
        )
        self._backend = open_backend(self._bundle, backend, precision)
        self._lock = threading.Lock()
        self._closed, self._checksum = False, manifest.checksum

    @property
    def backend(self) -> str:
        """The backend that runs: `tensorrt`, `cuda`, `openvino` or `cpu`."""
        return self._backend.name

    @property
    def precision(self) -> str:
        """`fp32`, `fp16` or `bf16`."""
        return self._backend.precision

    @property
    def device(self) -> str:
        return self._backend.device

    def inspect(self, image: Image) -> Result:
        """Inspect a file, a file's bytes, or an array as OpenCV gives it (BGR or grey).

        It does not raise: whatever goes wrong gives the verdict `error`, with the cause as reason.
        """
        return self._finish([self._prepare(image)])[0]

    def inspect_batch(self, images: Sequence[Image]) -> list[Result]:
        """Inspect several images, in as few runs as the bundle's batch size allows."""
        return self._finish([self._prepare(image) for image in images])

    def _prepare(self, image: Image | Frame) -> _Job:
        """The stages before the model. They may run in another thread, ahead of `_finish`."""
        job = _Job(os.fspath(image) if isinstance(image, (str, os.PathLike)) else None)
        try:
            if isinstance(image, Frame):
                job.source = image.source or None
                if image.image is None:
                    raise ImageError(image.fault)
                image = image.image
            start = time.perf_counter()
            pixels = _pixels(image)
            start = job.lap("decode", start)
            job.shape, job.frame = pixels.shape, preprocess(pixels, self._bundle.manifest.geometry)
            job.lap("preprocess", start)
        except Exception as error:
            job.fields["reason"] = describe(error)
        return job

    def _finish(self, jobs: list[_Job]) -> list[Result]:
        ready = [job for job in jobs if job.frame is not None]
        try:
            if ready:
                self._infer(ready)
        except Exception as error:
            for job in ready:
                job.fields = {"verdict": "error", "reason": f"{self.backend} failed: {describe(error)}"}
        return [job.result() for job in jobs]

    def _infer(self, jobs: list[_Job]) -> None:
        start = time.perf_counter()
        frames = np.array([job.frame for job in jobs])
        with self._lock:
            if self._closed:
                raise NcedgeError("the inspector is closed")
            outputs = run_all(self._backend, frames, self._bundle.manifest.batch)
        for index, job in enumerate(jobs):
            judging = job.lap("model", start)
            try:
                job.fields = self._judge({name: values[index] for name, values in outputs.items()}, job.shape)
            except ImageError as error:
                job.fields["reason"] = str(error)
            job.lap("postprocess", judging)

    def close(self) -> None:
        """Free the device. Later inspections give `error`."""
        with self._lock:
            self._closed = True
            self._backend.close()

    def __enter__(self) -> "Inspector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pixels(image: Image) -> np.ndarray:
    if isinstance(image, np.ndarray):
        return image
    if isinstance(image, bytes):
        return decode_image(image)
    if isinstance(image, (str, os.PathLike)):
        return read_image(Path(image))
    raise ImageError(f"expected a path, a file's bytes or a NumPy array; got {type(image).__name__}")
