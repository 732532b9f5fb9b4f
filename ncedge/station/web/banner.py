"""The large word on the operator's page: the newest part's state. A PASS never outlasts its part or a fault."""

import math
import time
from collections.abc import AsyncIterator

from fastapi import HTTPException, Request

from ncedge.station.entries import Entry
from ncedge.station.station import Station

_OTHER_VERDICTS_S = 30  # a pass shows only as long as the PLC can read it


class Banner:
    def __init__(self, station: Station) -> None:
        self._station = station
        self.newest: Entry | None = None  # the part that came last, though an earlier one may be judged after it
        self._interrupted = time.monotonic()  # a verdict from before this moment never shows again
        self._uploads: list[float] = []  # when each one that is under way began
        self._last_upload = -math.inf
        self._refusal = -math.inf, ""  # when the last refused upload began, and why it was refused
        station.listeners.append(self._note_entry)
        station.faults.listeners.append(self._note_fault)

    def _note_entry(self, entry: Entry) -> None:
        if entry.part.kind != "fault" and not (self.newest and entry.arrived < self.newest.arrived):
            self.newest = entry

    def _note_fault(self) -> None:
        if self._station.faults.stopping():
            self._interrupted = time.monotonic()

    async def watch(self, request: Request) -> AsyncIterator[None]:
        """A dependency of the routes that bring a part or change the bundle. Even a refused part is another part."""
        if request.url.path != "/v1/inspect":
            if request.method == "POST":
                self._interrupted = time.monotonic()
            yield
            return
        self._uploads.append(began := time.monotonic())
        self._last_upload = began
        try:
            yield
        except HTTPException as error:
            reason = f"an image was refused, and its part was not inspected: {error.detail}"
            self._refusal = max(self._refusal, (began, reason))
            raise
        finally:
            self._uploads.remove(began)

    def over(self, entry: Entry | None) -> tuple[str, str]:
        """The word and the reason to show above this entry's pictures. The word is a verdict only while that holds."""
        station, sources = self._station, self._station.sources.values()
        if fault := station.faults.stopping():
            return "fault", fault
        if station.handshake().busy:
            return "inspecting", ""
        last_arrival = max([self._last_upload, *(source.last_arrival for source in sources)])
        if entry and entry.arrived >= last_arrival and entry.finished > self._interrupted and self._holds(entry):
            return entry.part.verdict, entry.part.result["reason"]
        if self._refusal[0] >= max(last_arrival, self._interrupted, entry.arrived if entry else 0):
            return "refused", self._refusal[1]
        if self._uploads or any(source.busy for source in sources):
            return "inspecting", ""
        return "waiting", "for the next part"

    def _holds(self, entry: Entry) -> bool:
        station, age = self._station, time.monotonic() - entry.finished
        if entry.part.verdict != "pass":
            return age <= max(_OTHER_VERDICTS_S, station.settings.hold)
        return age <= station.settings.hold and entry.part.bundle == station.products.selected
