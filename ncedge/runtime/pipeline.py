"""The way of one frame: decode, preprocess, run the model, decide, explain."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ncedge.errors import ImageError, NcedgeError, UsageError, describe, plain_errors
from ncedge.imaging.decoding import LARGE_BYTES, decoded, read_bytes
from ncedge.imaging.overlays import LONGEST, overlay, with_banner
from ncedge.imaging.pixel_formats import mismatch
from ncedge.imaging.preprocessing import View, views_of
from ncedge.locating.probe import prove_finder
from ncedge.runtime.backends.base import Backend, Tensors
from ncedge.runtime.backends.choice import open_backends
from ncedge.runtime.backends.probes import run_all
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.deciding import Rules
from ncedge.runtime.findings import Findings, OutputReader
from ncedge.runtime.pieces import judge
from ncedge.runtime.result import Result
from ncedge.runtime.routing import rank_families

ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray


@dataclass(frozen=True)
class Prepared:
    """An image that is ready for the model, or the fault that stands in its place."""

    source: str | None
    shape: tuple[int, ...] = ()  # as decoded
    family: int | None = None  # the likeliest to know it
    views: Sequence[View] = ()  # that family's inputs
    others: Iterable[tuple[int, list[View]]] = ()  # further families with their inputs, perhaps made on demand
    fault: str = "not inspected"
    stages_ms: dict[str, float] = field(default_factory=dict)
    misfit: str | None = None  # why the likeliest family of all cannot take its depth or colour mode

    def detached(self) -> "Prepared":
        """A copy that no longer needs the image's own pixels."""
        return replace(self, others=list(self.others))

    def blacked(self) -> "Prepared":
        """A copy with one black input, to try a backend with."""
        return replace(self, views=[View(np.zeros_like(view.frame)) for view in self.views[:1]])


@dataclass(frozen=True)
class Inspection:
    """A result, with what the station and the benchmarks want to know of its making."""

    result: Result
    stages_ms: dict[str, float] = field(default_factory=dict)
    frame: np.ndarray | None = None  # the model's input, or that of the worst piece, if the image got that far
    findings: Findings | None = None
    backend_failed: bool = False
    borders: tuple[np.ndarray, ...] = ()  # (N, 2) points around each piece that was cut out
    views: tuple[Findings, ...] = ()  # of each piece

    def overlay(self, pixels: np.ndarray, longest: int = LONGEST, banner: bool = True) -> np.ndarray:
        """A BGR picture of the image that was inspected, with its heatmap, regions, pieces and miscounted things."""
        result, anomaly = self.result, self.findings.anomaly if self.findings else None
        wrong = [name for name, count in result.counts.items() if count["observed"] != count["expected"]]
        instances = [box for name in wrong for box in result.instances[name]]
        pieces = zip(self.borders, (piece.verdict for piece in result.pieces), strict=False)
        picture = overlay(pixels, anomaly, [region.box for region in result.regions], instances, longest, pieces)
        return with_banner(picture, result.verdict, result.score, result.reason) if banner else picture


class Pipeline:
    """A bundle on proven backends. No stage raises.

    Safe to call from several threads. They take turns at the model, and run the other stages side by side.
    """

    def __init__(
        self,
        folder: Path,
        backend: str = "auto",
        precision: str = "auto",
        review: float | None = None,
        min_region: int | None = None,
        proven: list[Backend] | None = None,  # one for each family, to use in place of choosing them
    ) -> None:
        if review is not None and not 0 < review <= 1:
            raise UsageError(f"the review band must start above 0 and at most at 1, not at {review}")
        with plain_errors():
            self.bundle = Bundle.open(folder)
            self._readers = [OutputReader(family) for family in self.bundle.families]
            for locator in filter(None, (family.info.geometry.locator for family in self.bundle.families)):
                prove_finder(locator)
        manifest = self.bundle.manifest
        self.rules = Rules(
            manifest.review if review is None else review, manifest.min_region if min_region is None else min_region
        )
        self.backends = proven or open_backends(self.bundle, backend, precision)
        self._lock, self._closed = threading.Lock(), False

    @property
    def backend(self) -> Backend:
        return self.backends[0]

    def inspect(self, image: ImageInput) -> Inspection:
        return self.finish([self.prepare(image)])[0]

    def inspect_all(self, images: Iterable[ImageInput]) -> list[Result]:
        """Each image is prepared before the next is asked for, and meanwhile the model runs the last full batch."""
        done: dict[int, Result] = {}
        waiting: dict[int | None, dict[int, Prepared]] = {}  # by family and position
        running: list[Future[None]] = []

        def run(batch: dict[int, Prepared]) -> None:
            done.update(zip(batch, (each.result for each in self.finish(list(batch.values()))), strict=True))

        with ThreadPoolExecutor(1) as model:
            for index, given in enumerate(images):
                image = self.prepare(given)
                batch = waiting.setdefault(image.family, {})
                # A generator may fill one array again and again.
                batch[index] = image if isinstance(images, (list, tuple)) else image.detached()
                if len(batch) == self.bundle.manifest.batch:
                    running.append(model.submit(run, waiting.pop(image.family)))
                if len(running) > 1:
                    running.pop(0).result()
            for future in running + [model.submit(run, batch) for batch in waiting.values()]:
                future.result()
        return [done[index] for index in range(len(done))]

    def prepare(self, image: ImageInput, source: str | None = None) -> Prepared:
        """The stages before the model. They may run in another thread, ahead of `finish`."""
        source = source or (os.fspath(image) if isinstance(image, (str, os.PathLike)) else None)
        stages_ms = dict[str, float]()
        try:
            with ExitStack() as stack:
                with _timed(stages_ms, "decode"):
                    pixels = stack.enter_context(pixels_of(image))
                with _timed(stages_ms, "preprocess"):
                    prepared = self._preprocessed(pixels, source, stages_ms)
                del pixels  # before the next large image is let in
                return prepared
        except Exception as error:
            return Prepared(source, fault=describe(error), stages_ms=stages_ms)

    def _preprocessed(self, pixels: np.ndarray, source: str | None, stages_ms: dict[str, float]) -> Prepared:
        families = self.bundle.manifest.families
        misfits = {index: mismatch(pixels, families[index].geometry) for index in rank_families(pixels, families)}
        misfit = next(iter(misfits.values()))
        if not (order := [index for index, problem in misfits.items() if not problem]):
            raise ImageError(misfit)

        def others() -> Iterator[tuple[int, list[View]]]:
            for index in order[1:]:
                with suppress(ImageError):
                    yield index, views_of(pixels, families[index].geometry)

        views = views_of(pixels, families[order[0]].geometry)
        image = Prepared(source, pixels.shape, order[0], views, others(), stages_ms=stages_ms, misfit=misfit)
        return image if order[1:] and pixels.nbytes <= LARGE_BYTES else image.detached()

    def finish(self, images: Sequence[Prepared]) -> list[Inspection]:
        """The model and the stages after it, in as few runs as the batch size allows."""
        done = {index: _error(image, image.fault) for index, image in enumerate(images) if image.family is None}
        for family in {image.family for image in images if image.family is not None}:
            batch = {index: image for index, image in enumerate(images) if image.family == family}
            done |= zip(batch, self._run(family, list(batch.values())), strict=True)
        return [self._ask_other_families(image, done[index]) for index, image in enumerate(images)]

    def _run(self, family: int, images: list[Prepared]) -> list[Inspection]:
        model_ms: dict[str, float] = {}
        try:
            with _timed(model_ms, "model"), self._lock:
                if self._closed:
                    raise NcedgeError("the inspector is closed")
                frames = np.array([view.frame for image in images for view in image.views])
                outputs = run_all(self.backends[family], frames, self.bundle.manifest.batch)
            each = ({name: values[index] for name, values in outputs.items()} for index in range(len(frames)))
            return [self._judge(image, [*islice(each, len(image.views))], model_ms["model"]) for image in images]
        except Exception as error:
            reason = f"{self.backend.name} failed: {describe(error)}"
            return [replace(_error(image, reason), backend_failed=True) for image in images]

    def _judge(self, image: Prepared, outputs: list[Tensors], model_ms: float) -> Inspection:
        assert image.family is not None
        stages_ms = image.stages_ms | {"model": image.stages_ms.get("model", 0) + model_ms}
        try:
            with _timed(stages_ms, "postprocess"):
                read, pairs = self._readers[image.family], zip(outputs, image.views, strict=True)
                judged = judge(image.views, [read(*pair, image.shape) for pair in pairs], self.rules, image.source)
        except ImageError as error:
            return _error(replace(image, stages_ms=stages_ms), str(error))
        result = replace(judged.result, latency_ms=_latency_ms(stages_ms))
        findings = None if result.verdict == "error" else judged.findings
        return Inspection(result, stages_ms, judged.frame, findings, borders=judged.borders, views=judged.views)

    def _ask_other_families(self, image: Prepared, first: Inspection) -> Inspection:
        """A part is unknown only if no family knows it."""
        latest, others = first, iter(image.others)
        while latest.findings and latest.findings.unknown and (other := next(others, None)):
            family, views = other
            (latest,) = self._run(family, [replace(image, family=family, views=views, stages_ms=latest.stages_ms)])
        if image.misfit and latest.findings and latest.findings.unknown:
            return _error(image, image.misfit)
        if latest is not first and latest.findings and latest.findings.unknown:
            return replace(
                first, result=replace(first.result, latency_ms=latest.result.latency_ms), stages_ms=latest.stages_ms
            )
        return latest

    def close(self) -> None:
        """Free the device. Later inspections give `error`."""
        with self._lock:
            self._closed = True
            for backend in self.backends:
                backend.close()


@contextmanager
def _timed(stages_ms: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    stages_ms[stage] = stages_ms.get(stage, 0) + 1000 * (time.perf_counter() - start)


def _latency_ms(stages_ms: dict[str, float]) -> float:
    return round(sum((ms for stage, ms in stages_ms.items() if stage != "decode"), 0.0), 3)


def _error(image: Prepared, reason: str) -> Inspection:
    result = Result(source=image.source, verdict="error", reason=reason, latency_ms=_latency_ms(image.stages_ms))
    return Inspection(result, image.stages_ms, image.views[0].frame if image.views else None)


def pixels_of(image: ImageInput) -> AbstractContextManager[np.ndarray]:
    if isinstance(image, np.ndarray):
        return nullcontext(image)
    if isinstance(image, (bytes, bytearray, memoryview)):
        return decoded(bytes(image))
    if isinstance(image, (str, os.PathLike)):
        return decoded(read_bytes(Path(image)))
    raise ImageError(f"expected a path, a file's bytes or a NumPy array; got {type(image).__name__}")
