"""The bundles of a station's products, and which product is selected."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal, NamedTuple

from ncedge.calibration.approval import Approval, approval_of
from ncedge.calibration.masters import Quality, check_masters, stored_masters
from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.record_audit import LINE, STATION, Actor
from ncedge.formats.storage import write_whole
from ncedge.runtime.pipeline import Inspection, Pipeline, Prepared
from ncedge.sources.base import Frame
from ncedge.station.crossings import require_pieces
from ncedge.station.drift import Drift
from ncedge.station.entries import Shot
from ncedge.station.faults import Faults, tell
from ncedge.station.settings import Settings
from ncedge.station.shelf import Shelf, Slot

log = logging.getLogger(__name__)

Change = Literal["start", "select", "reload", "send", "rollback"]


class Papers(NamedTuple):
    """What vouches for a bundle. It is read once, since the bundle's folder may be overwritten while it runs."""

    approval: Approval | None
    masters: dict[Quality, int]


class Products:
    """One inspection at a time."""

    def __init__(self, settings: Settings, faults: Faults, open_bundle: Callable[[Path], Pipeline]) -> None:
        self._faults, self._open_bundle = faults, open_bundle
        self.names, self._views = list(settings.products), {name: [*each] for name, each in settings.products.items()}
        self.listeners: list[Callable[[Change, Actor], None]] = []
        self._given = {(name, view): settings.products[name][view] for name in self.names for view in self._views[name]}
        self._accepts = {name: settings.accepts.get(name, [name]) for name in self.names}
        self.shelf, self._takes_bundles = Shelf(settings.data / "shelf", self._given), bool(settings.engineer_token)
        self._needs_pieces = bool(settings.belt and settings.belt.moves)
        self._papers: dict[str, Papers] = {}  # by checksum
        self._running: dict[Slot, Pipeline] = {}
        self._running = self._open({slot: self.shelf.folder_to_run(slot) for slot in self._given})
        self._drift = {slot: Drift() for slot in self._given}
        self._turn, self._loading = threading.Lock(), threading.Lock()
        self.busy_since: float | None = None  # of the inspection that is running
        self._failed: dict[Pipeline, Prepared] = {}  # what each broken backend was given last

        self._selection = settings.data / "selected.txt"
        stored = self._selection.read_text("utf-8-sig", "replace").strip("\r\n") if self._selection.is_file() else ""
        self.selected = stored if stored in self.names else self.names[0]
        self.unselected: str | None = None  # why `selected` must not be used
        if stored and stored not in self.names:
            self.unselected = f"{stored} was selected, but is no longer here; select one of {', '.join(self.names)}"
            faults.set("product", self.unselected)

    def _open(self, folders: Mapping[Slot, Path]) -> dict[Slot, Pipeline]:
        """Bundles that have passed their probes and judged their master parts rightly."""
        opened = {}
        with ExitStack() as undo:
            for folder in sorted(set(folders.values())):
                pipeline = opened[folder] = undo.enter_context(closing(self._open_bundle(folder)))
                if self._needs_pieces:
                    require_pieces(pipeline.bundle.manifest, folder)
                check_masters(pipeline, masters := stored_masters(bundle := pipeline.bundle))
                counts = {quality: len(paths) for quality, paths in masters.items()}
                self._papers[bundle.manifest.checksum] = Papers(approval_of(bundle), counts)
            for slot, folder in folders.items():
                self._check_names(slot, opened[folder])
            undo.pop_all()
        return {slot: opened[folder] for slot, folder in folders.items()}

    def _check_names(self, slot: Slot, pipeline: Pipeline) -> None:
        """Where a bundle knows several products, or did until this change, it must be clear which one may pass."""
        (name, _), learned = slot, _learned(pipeline)
        if len(learned) == len(_learned(self._running.get(slot, pipeline))) == 1:
            return
        if not set(learned).intersection(self._accepts[name]):
            raise UsageError(
                f"{pipeline.bundle.folder} knows {', '.join(learned)}, and it is not clear which is the product "
                f"{name}; give the product one of those names, or list its names under `accepts` in the station file"
            )

    def pipelines(self, product: str) -> dict[str, Pipeline]:
        """By view."""
        return {view: self._running[product, view] for view in self._views[product]}

    def manifests(self, product: str) -> dict[str, BundleManifest]:
        return {view: pipeline.bundle.manifest for view, pipeline in self.pipelines(product).items()}

    def papers(self, manifest: BundleManifest) -> Papers:
        return self._papers[manifest.checksum]

    def select(self, product: str, by: Actor = LINE) -> None:
        """Change product, also for after a restart."""
        write_whole(self._selection, product.encode())
        self.selected, self.unselected = product, None
        tell(self.listeners, "select", by)
        self._faults.set("product", None)

    def reload(self, product: str, by: Actor = STATION) -> None:
        """Open a product's bundles again, as a restart would."""
        with self._loading:
            given = {self._given[product, view] for view in self._views[product]}
            slots = [slot for slot, folder in self._given.items() if folder in given]
            self._switch_to(self._open({slot: self.shelf.folder_to_run(slot) for slot in slots}), "reload", by)
            self.shelve()

    def take(self, slot: Slot, packed: IO[bytes], by: Actor) -> None:
        """Run a bundle that was sent as a zip file, also after a restart."""
        with self._loading:
            try:
                self._change(slot, self.shelf.unpack(packed, self._running[slot].bundle), "send", by)
            finally:
                self.shelf.tidy()

    def roll_back(self, slot: Slot, by: Actor) -> None:
        """Run the bundle before, also after a restart."""
        with self._loading:
            if not (previous := self.shelf.previous(slot)):
                raise NcedgeError("the station holds no earlier bundle of this product")
            self._change(slot, self.shelf.folder_of(previous), "rollback", by)
            self.shelf.tidy()

    def _change(self, slot: Slot, folder: Path, change: Change, by: Actor) -> None:
        """Products that share a bundle go on sharing it."""
        sharing = [each for each, given in self._given.items() if (each[1], given) == (slot[1], self._given[slot])]
        fresh = self._open(dict.fromkeys(sharing, folder))
        with ExitStack() as undo:
            undo.callback(fresh[slot].close)
            self.shelf.choose(sharing, fresh[slot].bundle, back=change == "rollback")
            undo.pop_all()
        self._switch_to(fresh, change, by)

    def _switch_to(self, fresh: Mapping[Slot, Pipeline], change: Change, by: Actor) -> None:
        """Between two inspections, so that the old bundles have answered until now."""
        with self._turn:
            former = set(self._running.values())
            self._running = {**self._running, **fresh}
            self._drift |= {slot: Drift() for slot in fresh}
            for pipeline in (unused := former.difference(self._running.values())):
                self._note_backend(pipeline, None)
        tell(self.listeners, change, by)
        for pipeline in unused:
            pipeline.close()

    def shelve(self) -> None:
        """Keep a copy of the running bundles to go back to, since their own folders may be overwritten."""
        try:
            if self._takes_bundles:
                self.shelf.keep({slot: pipeline.bundle for slot, pipeline in self._running.items()})
        except (NcedgeError, OSError) as error:
            log.warning("There will be no going back to the running bundle: %s", describe(error))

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
        pipeline = self._running[product, view]
        prepared = frame.prepared(pipeline)  # while another camera has the model
        with self._taking_turns():
            if pipeline is not self._running[product, view]:  # changed meanwhile
                pipeline = self._running[product, view]
                prepared = frame.prepared(pipeline)
            (inspection,) = pipeline.finish([prepared])
            result, crashed = inspection.result, inspection.backend_failed
            if inspection.frame is not None:
                self._note_backend(pipeline, prepared if crashed else None, result.reason)
            self._faults.set("input", result.reason if result.verdict == "error" and not crashed else None, view)
        if len(_learned(pipeline)) > 1 and result.product not in (None, *self._accepts[product]):
            inspection = _wrong_product(inspection, product)
        return Shot(frame, inspection, pipeline.bundle.manifest)

    def _note_backend(self, pipeline: Pipeline, failed: Prepared | None, reason: str = "") -> None:
        self._failed.update({pipeline: failed}) if failed else self._failed.pop(pipeline, None)
        self._faults.set("backend", reason if failed else None, str(id(pipeline)))

    def retry_backends(self) -> str | None:
        """Run each broken backend on a black frame. Returns what is still wrong."""
        wrong = None
        for pipeline, prepared in list(self._failed.items()):
            with self._taking_turns():
                if pipeline not in self._failed:  # replaced meanwhile
                    continue
                (trial,) = pipeline.finish([prepared.blacked()])
                self._note_backend(pipeline, prepared if trial.backend_failed else None, trial.result.reason)
            wrong = trial.result.reason if trial.backend_failed else wrong
        return wrong

    def watch_drift(self, product: str, view: str, shot: Shot) -> None:
        self._drift[product, view].observe(shot.inspection)

    @property
    def drift(self) -> dict[str, str]:
        """The selected product's alarms."""
        views = self._views[product := self.selected]
        return {
            kind: f"{view}: {message}" if len(views) > 1 else message
            for view in views
            for kind, message in self._drift[product, view].alarms.items()
        }

    def close(self) -> None:
        with self._turn:
            for pipeline in set(self._running.values()):
                pipeline.close()


def _learned(pipeline: Pipeline) -> list[str]:
    return [product.name for product in pipeline.bundle.manifest.products]


def _wrong_product(inspection: Inspection, selected: str) -> Inspection:
    reason = f"wrong product: this is {inspection.result.product}, but {selected} is selected"
    pieces = tuple(replace(piece, verdict="reject", reason=reason) for piece in inspection.result.pieces)
    result = replace(inspection.result, verdict="reject", reason=reason, defect=None, pieces=pieces)
    return replace(inspection, result=result)
