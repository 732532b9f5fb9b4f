"""The bundles of a station's products, and which product is selected."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ncedge.errors import UsageError
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import write_whole
from ncedge.runtime.pipeline import Inspection, Pipeline, Prepared
from ncedge.sources.base import Frame
from ncedge.station.drift import Drift
from ncedge.station.entries import Shot
from ncedge.station.faults import Faults
from ncedge.station.settings import Settings


class Products:
    """One inspection at a time."""

    def __init__(self, settings: Settings, faults: Faults, open_bundle: Callable[[Path], Pipeline]) -> None:
        self._folders, self._faults, self._open_bundle = settings.products, faults, open_bundle
        self.names = list(settings.products)
        self._accepts = {name: settings.accepts.get(name, [name]) for name in self.names}
        self._pipelines: dict[Path, Pipeline] = {}
        self._pipelines = self._open({folder for views in self._folders.values() for folder in views.values()})
        self._drift = {name: {view: Drift() for view in views} for name, views in self._folders.items()}
        self._turn, self._loading = threading.Lock(), threading.Lock()
        self.busy_since: float | None = None  # of the inspection that is running
        self._failed: dict[Path, Prepared] = {}  # what each broken backend was given last

        self._selection = settings.data / "selected.txt"
        stored = self._selection.read_text("utf-8-sig", "replace").strip("\r\n") if self._selection.is_file() else ""
        self.selected = stored if stored in self.names else self.names[0]
        self.unselected: str | None = None  # why `selected` must not be used
        if stored and stored not in self.names:
            self.unselected = f"{stored} was selected, but is no longer here; select one of {', '.join(self.names)}"
            faults.set("product", self.unselected)

    def _open(self, folders: set[Path]) -> dict[Path, Pipeline]:
        opened = {}
        try:
            for folder in sorted(folders):
                opened[folder] = self._open_bundle(folder)
                self._check_names(folder, opened[folder])
        except BaseException:
            for pipeline in opened.values():
                pipeline.close()
            raise
        return opened

    def _check_names(self, folder: Path, pipeline: Pipeline) -> None:
        """Where a bundle knows several products, or did until this reload, it must be clear which one may pass."""
        learned = _learned(pipeline)
        if len(learned) == len(_learned(self._pipelines.get(folder, pipeline))) == 1:
            return
        for name, views in self._folders.items():
            if folder in views.values() and not set(learned).intersection(self._accepts[name]):
                raise UsageError(
                    f"{folder} knows {', '.join(learned)}, and it is not clear which is the product {name}; "
                    "give the product one of those names, or list its names under `accepts` in the station file"
                )

    def pipelines(self, product: str) -> dict[str, Pipeline]:
        """By view."""
        return {view: self._pipelines[folder] for view, folder in self._folders[product].items()}

    def manifests(self, product: str) -> dict[str, BundleManifest]:
        return {view: pipeline.bundle.manifest for view, pipeline in self.pipelines(product).items()}

    def select(self, product: str) -> None:
        """Change product, also for after a restart."""
        write_whole(self._selection, product.encode())
        self.selected, self.unselected = product, None
        self._faults.set("product", None)

    def reload(self, product: str) -> None:
        """Open a product's folders again. The old bundles answer until all the new ones have passed their probes."""
        with self._loading:
            fresh = self._open(set(self._folders[product].values()))
            with self._turn:
                former = [self._pipelines[folder] for folder in fresh]
                self._pipelines |= fresh
                self._drift[product] = {view: Drift() for view in self._folders[product]}
                for folder in fresh:
                    self._note_backend(folder, None)
            for pipeline in former:
                pipeline.close()

    @contextmanager
    def _taking_turns(self) -> Iterator[None]:
        with self._turn:
            self.busy_since = time.monotonic()
            try:
                yield
            finally:
                self.busy_since = None
                self._faults.set("backend", None, "hang")

    def inspect(self, product: str, view: str, frame: Frame) -> Shot:
        folder = self._folders[product][view]
        pipeline = self._pipelines[folder]
        prepared = frame.prepared(pipeline)  # while another camera has the model
        with self._taking_turns():
            if pipeline is not self._pipelines[folder]:  # reloaded meanwhile
                pipeline = self._pipelines[folder]
                prepared = frame.prepared(pipeline)
            (inspection,) = pipeline.finish([prepared])
            result, crashed = inspection.result, inspection.backend_failed
            if inspection.frame is not None:
                self._note_backend(folder, prepared if crashed else None, result.reason)
            self._faults.set("input", result.reason if result.verdict == "error" and not crashed else None, view)
        if len(_learned(pipeline)) > 1 and result.product not in (None, *self._accepts[product]):
            inspection = _wrong_product(inspection, product)
        return Shot(frame, inspection, pipeline.bundle.manifest)

    def _note_backend(self, folder: Path, failed: Prepared | None, reason: str = "") -> None:
        self._failed.update({folder: failed}) if failed else self._failed.pop(folder, None)
        self._faults.set("backend", reason if failed else None, str(folder))

    def retry_backends(self) -> str | None:
        """Run each broken backend on a black frame. Returns what is still wrong."""
        wrong = None
        for folder, prepared in list(self._failed.items()):
            assert prepared.frame is not None
            with self._taking_turns():
                (trial,) = self._pipelines[folder].finish([replace(prepared, frame=np.zeros_like(prepared.frame))])
                self._note_backend(folder, prepared if trial.backend_failed else None, trial.result.reason)
            wrong = trial.result.reason if trial.backend_failed else wrong
        return wrong

    def watch_drift(self, product: str, view: str, shot: Shot) -> None:
        self._drift[product][view].observe(shot.inspection)

    @property
    def drift(self) -> dict[str, str]:
        """The selected product's alarms."""
        views = self._drift[self.selected]
        return {
            kind: f"{view}: {message}" if len(views) > 1 else message
            for view, drift in views.items()
            for kind, message in drift.alarms.items()
        }

    def close(self) -> None:
        with self._turn:
            for pipeline in self._pipelines.values():
                pipeline.close()


def _learned(pipeline: Pipeline) -> list[str]:
    return [product.name for product in pipeline.bundle.manifest.products]


def _wrong_product(inspection: Inspection, selected: str) -> Inspection:
    reason = f"wrong product: this is {inspection.result.product}, but {selected} is selected"
    return replace(inspection, result=replace(inspection.result, verdict="reject", reason=reason))
