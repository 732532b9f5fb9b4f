"""The station itself: frames go to their parts, and each verdict is recorded before anyone hears of it."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.record import RecordedPart, RecordedView, timestamp
from ncedge.runtime.backends.choice import gpu_is_installed
from ncedge.runtime.pipeline import Pipeline
from ncedge.runtime.result import Verdict
from ncedge.sources.base import UNKNOWN, Frame, Source
from ncedge.station.archive import Archive
from ncedge.station.audit import Audit
from ncedge.station.belt import Belt
from ncedge.station.crossings import Crossings
from ncedge.station.entries import Entry, Shot, conclude, error_result
from ncedge.station.faults import Faults, tell
from ncedge.station.gate import Passage
from ncedge.station.master_check import MasterCheck
from ncedge.station.parts import Answer, Evidence, Handshake, Line, Part
from ncedge.station.products import Products
from ncedge.station.settings import Settings


class Station:
    """Safe to call from several threads."""

    def __init__(self, settings: Settings, open_bundle: Callable[[Path], Pipeline] | None = None) -> None:
        def open_as_set(folder: Path) -> Pipeline:
            pipeline = Pipeline(folder, settings.backend, settings.precision, settings.review, settings.min_region)
            if settings.backend == "auto" and not pipeline.backend.on_gpu and gpu_is_installed():
                pipeline.close()
                raise NcedgeError(
                    f"this station is installed for a GPU, which cannot run {folder}; `ncedge gpu-check` says why. "
                    f"To use the processor, which is many times slower, give --backend {pipeline.backend.name}"
                )
            return pipeline

        if not settings.products:
            raise UsageError("the station file names no products")
        self.settings, self.faults = settings, Faults()
        self.products = Products(settings, self.faults, open_bundle or open_as_set)
        self.archive = Archive(settings, self.faults)
        self.products.shelve()  # now that the data folder is this station's
        self.audit = Audit(self.archive, self.products)
        self.masters = MasterCheck(self.products, self.audit, self.faults)
        self.sources: dict[str, Source] = {}  # by view; the other views' images are uploaded
        self.listeners: list[Callable[[Entry], None]] = []
        self.trigger_listeners: list[Callable[[], None]] = []
        self.latest: Entry | None = None
        self.started = timestamp()
        self.plc_heard = -math.inf  # when its request was last seen
        self.recording_since: float | None = None
        views, belt = list(settings.cameras), settings.belt
        self._belt = belt and Belt[Shot](views, settings.timeout, settings.hold, belt)
        self._line = self._belt or Line[Shot](views, settings.timeout, settings.hold)
        self._crossings = Crossings(belt.moves, belt.in_view) if belt and belt.moves else None
        self._waiting: dict[Part[Shot], Future[Entry]] = {}
        self._tickets: dict[Part[Shot], Future[int | None]] = {}
        self.noted: Future[int | None] | None = None  # done once the latest trigger would outlast a crash
        self._lock = threading.Lock()  # of the line; never held during I/O
        self._recording = threading.RLock()
        if missing := self.archive.record.missing:
            self.report(f"the record was lost; numbers {missing[0]} to {missing[-1]} are not in this one")

    def trigger(
        self,
        value: int,
        serial: str | None = None,
        product: str | None = None,
        since: float | None = None,
        refusal: str | None = None,
    ) -> Future[Entry] | None:
        """Ask for a verdict, unless the value is 0 or the same as before.

        Args:
            product: Is selected first.
            since: The trigger came no earlier than this. By default it came now.
            refusal: Why the part gets the verdict `error` at once.
        """
        if value == self._line.value:
            return None
        undated = next((source.undated for source in self.sources.values() if source.undated), None)
        refusal = (self._change_to(product) or undated or refusal) if value else None
        with self._lock:
            now = time.monotonic()
            if not (part := self._line.trigger(value, serial or None, self.products.selected, now, since)):
                return None
            verdict = self._waiting[part] = Future()
            verdict.set_running_or_notify_cancel()  # whoever waits may leave, but cannot cancel the part
            unanswered = replace(part, unfinished="the station ended before the verdict")
            self.noted = self._tickets[part] = self.archive.open(
                conclude(
                    unanswered, self.products.manifests(part.product), "it crashed, lost its power or could not write"
                )
            )
            if refusal:
                self._line.abandon(refusal, part)
        for source in () if part.unfinished else self.sources.values():
            source.request(part.deadline)
        tell(self.trigger_listeners)
        return verdict

    def _change_to(self, product: str | None) -> str | None:
        """Returns why no part can be judged as this product, if none can."""
        products = self.products
        if product and product not in products.names:
            return f"there is no product {product}"
        if product and (product != products.selected or products.unselected):
            try:
                products.select(product)
            except OSError as error:
                return f"{product} cannot be selected: {describe(error)}"
        return products.unselected

    def handshake(self) -> Handshake:
        faults = [*self.faults.by_kind(), *(["drift"] if self.products.drift else [])]
        with self._lock:
            return self._line.handshake(faults, time.monotonic())

    def on_belt(self) -> tuple[list[Passage], list[tuple[int, Verdict | None]]]:
        """What the ejector is to do, and the latest parts' triggers and verdicts."""
        if not self._belt:
            return [], []
        faults, now = self.faults.by_kind(), time.monotonic()
        with self._lock:
            return self._belt.passages(faults, now), self._belt.verdicts(faults, now)

    def withdraw(self, reason: str) -> None:
        """Triggers may have been missed. No part that came before now is shown as passed."""
        with self._lock:
            self._line.withdraw(reason, time.monotonic())

    def check_plc(self) -> None:
        """A belt goes on while its PLC is silent, so parts could come to the ejector unnoticed."""
        settings = self.settings
        if settings.belt and settings.has_plc and not settings.triggers_itself:
            silent = time.monotonic() - self.plc_heard > settings.belt.in_view
            message = "the PLC's request is older than belt.in_view; on a belt, it must come in every cycle"
            self.faults.set("plc", message if silent else None, "silence")

    def follow(self, view: str) -> None:
        """Take a source's frames until it ends."""
        source, down = self.sources[view], False
        for frame in source:
            self.faults.set("camera", frame.fault if frame.outage else None, view)
            if frame.outage and not down:
                self.report(str(frame.fault), frame.source)
            down = frame.outage
            if frame.outage or frame.is_sign_of_life:
                continue
            alone = len(self.settings.cameras) == 1 and not source.triggered
            evidence = Evidence(frame.taken, exposed_by=frame.exposed_by)
            if self._crossings:
                self._watch_belt(view, frame, evidence)
            elif not self._inspect(view, frame, evidence, claims=True, alone=alone) and not source.live:
                source.dropped += 1
        self.faults.set("camera", f"{source.name} has ended", view)

    def _watch_belt(self, view: str, frame: Frame, evidence: Evidence) -> None:
        """Every frame is inspected, and each piece that has crossed the line is a part."""
        assert self._belt and self._crossings
        shot = self.products.inspect(product := self.products.selected, view, frame)
        if (result := shot.inspection.result).verdict == "error" or frame.taken == UNKNOWN:
            return  # as if it had not come
        with self._lock:
            continues = self._belt.watch(evidence.taken, evidence.exposed_by, time.monotonic())
        for alone, since in self._crossings.see(result, frame.pixels().shape, evidence.taken, continues):
            piece = replace(shot, inspection=replace(shot.inspection, result=alone))
            with self._lock:
                self._belt.cross(product, piece, since, evidence.exposed_by, time.monotonic())
        self.settle()

    def upload(self, view: str, frame: Frame, evidence: Evidence) -> Entry | Shot | None:
        """The part's entry, or only this view while it waits for others. None if no part wants the frame."""
        # Where there is a camera, an upload says nothing about the part in front of it.
        claims = self.settings.cameras[view].source is None
        return self._inspect(view, frame, evidence, claims, alone=len(self.settings.cameras) == 1)

    def _inspect(self, view: str, frame: Frame, evidence: Evidence, claims: bool, alone: bool) -> Entry | Shot | None:
        """With `alone`, a frame that belongs to no trigger is a part of its own."""
        with self._lock:
            part = self._line.claim(view, evidence, time.monotonic()) if claims else None
            verdict = part and self._waiting[part]
        if not (part or alone):
            return None
        product = part.product if part else evidence.product or self.products.selected
        refusal = None if part or evidence.product else self.products.unselected
        shot = self.products.inspect(product, view, frame)
        with self._lock:
            in_time = part and self._line.fill(part, view, shot, time.monotonic())
        if in_time and verdict:
            self.settle()
            return verdict.result() if verdict.done() else shot
        own = Part(None, evidence.serial, product, frame.taken, {view: shot})
        return self._record(own, refusal, frame.arrived) if alone else None

    def settle(self) -> None:
        """Record and answer the parts that have closed, or whose time is up."""
        with self._lock:
            self._line.expire(time.monotonic())
        with self._recording:
            while self._line.closed:
                part = self._line.closed.popleft()
                # The record's own fault shows, or ends, when this part is written.
                entry = self._record(part, self.faults.stopping(but="record"))
                with self._lock:
                    verdict = self._waiting.pop(part, None)
                if verdict:
                    verdict.set_result(entry)
            while self._line.news:
                self.report(self._line.news.popleft())

    def _record(self, part: Part[Shot], fault: str | None, arrived: float | None = None) -> Entry:
        shots = {view: shot for view, shot in part.places.items() if shot and shot.inspection.result.verdict != "error"}
        ticket = self._tickets.pop(part, None)
        with self._recording:
            concluded = conclude(part, self.products.manifests(part.product), fault)
            entry = self._enter(self.masters.checked(concluded, part.opened), shots, ticket, arrived)
            answer = _answer(entry, next(iter(self.settings.cameras)))
            with self._lock:
                self._line.answer(part, answer)
            for view, shot in shots.items():
                self.products.watch_drift(part.product, view, shot)
            self.archive.store_pictures(entry)
            tell(self.listeners, entry)
        return entry

    def report(self, reason: str, source: str | None = None) -> None:
        """Record and announce a fault. It has the verdict `error`, but is no part."""
        product, result = self.products.selected, error_result(reason, source)
        views = [
            RecordedView(view, m.checksum, m.model, None, result)
            for view, m in self.products.manifests(product).items()
        ]
        with self._recording:
            news = RecordedPart(time=timestamp(), bundle=product, kind="fault", result=result, views=tuple(views))
            tell(self.listeners, self._enter(news, {}))

    def _enter(
        self,
        part: RecordedPart,
        shots: dict[str, Shot],
        ticket: Future[int | None] | None = None,
        arrived: float | None = None,
    ) -> Entry:
        self.recording_since = time.monotonic()
        part = self.archive.add(part, ticket.result() if ticket else None)
        self.recording_since = None
        self.faults.set("record", None, "hang")
        now = time.monotonic()
        entry = self.latest = Entry(part, shots if part.number else {}, now, arrived or now)
        return entry

    @property
    def dropped(self) -> int:
        return sum(source.dropped for source in self.sources.values())

    def close(self) -> None:
        with self._lock:
            self._line.abandon("the station was stopped")
        self.settle()
        self.products.close()
        self.archive.close()


def _answer(entry: Entry, first_view: str) -> Answer:
    """The defect is that of the view that decided. The pieces are always one camera's, since they are in its pixels."""
    part, result = entry.part, entry.part.result
    deciding, first = entry.shots.get(part.worst.name), entry.shots.get(first_view)
    kinds = deciding.manifest.kinds if deciding else ()
    defect = 1 + kinds.index(result["defect"]) if result["defect"] in kinds else 0
    pieces = first.inspection.result.pieces if first else ()
    return Answer(result["verdict"], part.number, result["score"], entry.finished, defect, pieces)
