"""The station itself: one inspection at a time, recorded before anyone hears of it."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import Timeout

from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.record import Record
from ncedge.formats.storage import lock, write_whole
from ncedge.imaging.decoding import encode_image, suffix_of
from ncedge.runtime.pipeline import Inspection, Pipeline
from ncedge.runtime.result import Result
from ncedge.sources.base import Frame, Source
from ncedge.station.archive import Archive
from ncedge.station.drift import Drift

log = logging.getLogger(__name__)

_TREND, _REJECTS = 120, 8  # results that the operator sees
_BACKLOG = 16  # images waiting to be stored
_HEAD_START_S = 0.01  # for a reject's answer, before drawing its picture competes for the processor


@dataclass(frozen=True)
class Entry:
    number: int | None  # in the record; None if it could not be written
    bundle: str
    inspection: Inspection
    frame: Frame
    finished: float  # time.monotonic()
    from_source: bool  # rather than from an upload

    @property
    def result(self) -> Result:
        return self.inspection.result


class Station:
    """Faults are kept by kind: `camera`, `input`, `backend`, `record`, `archive` and `broker`."""

    def __init__(
        self, bundles: Sequence[Path], folder: Path, quota_bytes: int, open_bundle: Callable[[Path], Pipeline]
    ) -> None:
        self.folder, self._open_bundle = folder, open_bundle
        self._folders = {path.resolve().name: path for path in bundles}
        if len(self._folders) < len(bundles):
            raise UsageError("bundles are known by their folders' names, so those must differ")
        self.pipelines = {name: open_bundle(path) for name, path in self._folders.items()}
        self._selection = folder / "selected.txt"
        selected = self._selection.read_text("utf-8") if self._selection.is_file() else ""
        self.current = selected if selected in self.pipelines else next(iter(self.pipelines))
        folder.mkdir(parents=True, exist_ok=True)
        self._folder_lock = lock(folder)
        try:
            self._folder_lock.acquire(timeout=0)
        except Timeout:
            raise NcedgeError(f"another station is using {folder}; choose another with --data") from None
        self._record, self.archive = Record(folder), Archive(folder / "rejects", quota_bytes)

        self.faults: dict[str, str] = {}
        self.listeners: list[Callable[[Entry], None]] = []
        self.fault_listeners: list[Callable[[], None]] = []
        self.source: Source | None = None
        self.latest: Entry | None = None
        self._drift = {name: Drift() for name in self.pipelines}
        self._verdicts: Counter[str] = Counter()
        self._trend: deque[dict[str, Any]] = deque(maxlen=_TREND)
        self._rejects: deque[dict[str, Any]] = deque(maxlen=_REJECTS)
        self._turn, self._loading = threading.Lock(), threading.Lock()
        self._archiver, self._backlog = ThreadPoolExecutor(1), threading.BoundedSemaphore(_BACKLOG)

    def set_fault(self, kind: str, message: str | None) -> None:
        if self.faults.get(kind) == message:
            return
        log.warning("%s: %s", kind, message or "back to normal")
        self.faults.update({kind: message}) if message else self.faults.pop(kind, None)
        for listener in self.fault_listeners:
            listener()

    @property
    def drift(self) -> dict[str, str]:
        return self._drift[self.current].alarms

    def inspect(self, frame: Frame, bundle: str | None = None, from_source: bool = False) -> Entry:
        with self._turn:
            name = bundle or self.current
            pipeline = self.pipelines[name]
            (inspection,) = pipeline.finish([frame.prepared(pipeline)])
            result, crashed = inspection.result, inspection.backend_failed
            if inspection.frame is not None:
                self.set_fault("backend", result.reason if crashed else None)
            unusable = result.verdict == "error" and not (frame.fault or crashed)
            self.set_fault("input", result.reason if unusable else None)
            try:
                number: int | None = self._record.add(result.to_dict(), name, pipeline.bundle.manifest.checksum)
                self.set_fault("record", None)
            except NcedgeError as error:  # a verdict that cannot be traced is not given
                number, reason = None, f"the verdict cannot be recorded: {error}"
                inspection = Inspection(Result(source=frame.source or None, verdict="error", reason=reason))
                self.set_fault("record", reason)
            entry = self.latest = Entry(number, name, inspection, frame, time.monotonic(), from_source)
            self._drift[name].observe(inspection)
            self._remember(entry)
            for listener in self.listeners:
                listener(entry)
        return entry

    def _remember(self, entry: Entry) -> None:
        result = entry.result
        self._verdicts[result.verdict] += 1
        self._trend.append({"verdict": result.verdict, "score": result.score, "latency_ms": result.latency_ms})
        if entry.number and result.verdict in ("reject", "review"):
            if self._backlog.acquire(blocking=False):
                self._archiver.submit(self._store, entry).add_done_callback(lambda _: self._backlog.release())
            else:
                self.set_fault("archive", "rejects come faster than their images can be stored")

    def _store(self, entry: Entry) -> None:
        assert entry.number
        time.sleep(max(0, entry.finished + _HEAD_START_S - time.monotonic()))
        try:
            original = entry.frame.data()
            self.archive.add(entry.number, {suffix_of(original): original, ".overlay.jpg": picture(entry, 480)})
        except Exception as error:
            self.set_fault("archive", f"a reject's image was not stored: {describe(error)}")
            return
        self.set_fault("archive", None)
        self._rejects.appendleft({"number": entry.number, "bundle": entry.bundle, **entry.result.to_dict()})

    def file_false_reject(self, number: int) -> Path | None:
        """Copy a stored reject to where `ncedge update` can learn it. None if its image is gone."""
        if not (original := self.archive.original(number)):
            return None
        with self._turn:
            bundle = self._record.bundle_of(number)
        write_whole(path := self.folder / "false-rejects" / bundle / original.name, original.read_bytes())
        return path

    def select(self, name: str) -> None:
        """Change product, also for after a restart."""
        write_whole(self._selection, name.encode())
        self.current = name

    def reload(self, name: str) -> None:
        """Open a bundle's folder again. The old one answers until the new one has passed its probes."""
        with self._loading:
            fresh = self._open_bundle(self._folders[name])
            with self._turn:
                former, self.pipelines[name], self._drift[name] = self.pipelines[name], fresh, Drift()
            self.set_fault("backend", None)
            former.close()

    def follow(self, source: Source, wanted: Callable[[Frame], bool]) -> None:
        """Inspect a source's frames until it ends. Of a live one, only those that are `wanted`."""
        try:
            for frame in source:
                repeated = frame.fault and frame.fault == self.faults.get("camera")
                self.set_fault("camera", frame.fault)
                if frame.image is None and not frame.fault:  # a sign of life
                    continue
                if not repeated and (frame.fault or not source.live or wanted(frame)):
                    self.inspect(frame, from_source=True)
            self.set_fault("camera", f"{source.name} has ended")
        except Exception as error:
            self.set_fault("camera", describe(error))

    def status(self) -> dict[str, Any]:
        latest, verdicts = self.latest, dict(self._verdicts)
        total = sum(verdicts.values())
        return {
            "bundle": self.current,
            "bundles": {
                name: {
                    "checksum": each.bundle.manifest.checksum,
                    "backend": each.backend.name,
                    "precision": each.backend.precision,
                }
                for name, each in self.pipelines.items()
            },
            "faults": dict(self.faults),
            "drift": self.drift,
            "verdicts": verdicts,
            "yield": verdicts.get("pass", 0) / total if total else None,
            "dropped_frames": self.source.dropped if self.source else 0,
            "latest": latest
            and {"number": latest.number, "age_s": time.monotonic() - latest.finished, **latest.result.to_dict()},
            "trend": list(self._trend),
            "rejects": list(self._rejects),
        }

    def close(self) -> None:
        self._archiver.shutdown()
        with self._turn:
            for pipeline in self.pipelines.values():
                pipeline.close()
            self._record.close()
        self._folder_lock.release()


def picture(entry: Entry, longest: int) -> bytes:
    """An entry's overlay as a JPEG file."""
    return encode_image(entry.inspection.overlay(entry.frame.pixels(), longest, banner=False), ".jpg")
