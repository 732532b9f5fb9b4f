"""From the results of a part's views to the one verdict that is recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ncedge.formats.bundle import BundleManifest
from ncedge.formats.record import RecordedPart, RecordedView, severity, timestamp
from ncedge.imaging.decoding import encode_image
from ncedge.runtime.pipeline import Inspection
from ncedge.runtime.result import Result
from ncedge.sources.base import Frame
from ncedge.station.parts import Part


@dataclass(frozen=True)
class Shot:
    """One view of a part, inspected."""

    frame: Frame
    inspection: Inspection
    manifest: BundleManifest

    def picture(self, longest: int) -> bytes:
        """The frame with its heatmap, as a JPEG file."""
        with self.frame.decoded() as pixels:
            return encode_image(self.inspection.overlay(pixels, longest, banner=False), ".jpg")


@dataclass(frozen=True)
class Entry:
    """A part that has its verdict, with the frames still in memory."""

    part: RecordedPart
    shots: Mapping[str, Shot]  # the views that could be judged
    finished: float  # time.monotonic()
    arrived: float  # when its frame did, or as `finished` if a trigger asked for it


def error_result(reason: str, source: str | None = None) -> dict[str, Any]:
    return Result(source=source or None, verdict="error", reason=reason).to_dict()


def conclude(part: Part[Shot], manifests: Mapping[str, BundleManifest], fault: str | None = None) -> RecordedPart:
    """The worst of the views. An empty place is an error, and so is a part that closed during a `fault`."""
    views = tuple(_view(part, name, manifest, fault) for name, manifest in manifests.items())
    worst = max(views, key=lambda view: severity(view.result))
    result = worst.result
    if len(views) > 1 and result["verdict"] != "pass":
        result = result | {"reason": f"{worst.name}: {result['reason']}"}
    concluded = RecordedPart(
        time=timestamp(), bundle=part.product, serial=part.serial, trigger=part.trigger, result=result, views=views
    )
    return overruled(concluded, fault) if fault and concluded.verdict != "error" else concluded


def shows_no_part(result: dict[str, Any]) -> bool:
    """Whether a reject is of an empty frame."""
    return result["product"] is None and result["reason"].startswith("no part")


def overruled(part: RecordedPart, reason: str) -> RecordedPart:
    return replace(part, result=error_result(reason, part.result["source"]))


def _view(part: Part[Shot], name: str, manifest: BundleManifest, fault: str | None) -> RecordedView:
    if not (shot := part.places.get(name)):
        lack = "the inspection had not ended" if name in part.places else fault or "no frame of this part came"
        return RecordedView(name, manifest.checksum, manifest.model, None, error_result(f"{part.unfinished}: {lack}"))
    findings, result = shot.inspection.findings, shot.inspection.result.to_dict()
    return RecordedView(name, shot.manifest.checksum, shot.manifest.model, findings.limit if findings else None, result)
