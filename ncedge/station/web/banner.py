"""The large word on the operator's page. A PASS never outlasts its part or a fault."""

import time
from collections.abc import AsyncIterator

from fastapi import HTTPException, Request

from ncedge.sources.base import Source
from ncedge.sources.watched import WatchedFolder
from ncedge.station.entries import Entry
from ncedge.station.station import Station

_OTHER_VERDICTS_S = 30  # a pass shows only as long as the PLC can read it


class Banner:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._overtaken = time.monotonic()  # a verdict from before this moment never shows again
        self._refusal: str | None = None  # of the last upload
        station.faults.listeners.append(self._note_fault)

    def _overtake(self, refusal: str | None = None) -> None:
        self._overtaken, self._refusal = time.monotonic(), refusal

    def _note_fault(self) -> None:
        if self._station.faults.stopping():
            self._overtake()

    async def watch(self, request: Request) -> AsyncIterator[None]:
        """A dependency of the routes that bring a part or change the bundle. Even a refused part is another part."""
        if request.method == "POST":
            self._overtake()
        try:
            yield
        except HTTPException as error:
            if request.url.path == "/v1/inspect":
                self._overtake(f"an image was refused, and its part was not inspected: {error.detail}")
            raise

    def over(self, entry: Entry | None) -> tuple[str, str]:
        """The word and the reason to show above this entry's pictures. The word is a verdict only while that holds."""
        station = self._station
        if fault := station.faults.stopping():
            return "fault", fault
        if station.handshake().busy:
            return "inspecting", ""
        if any(map(_file_is_arriving, station.sources.values())):
            self._overtaken = max(self._overtaken, entry.finished if entry else 0)
            return "inspecting", ""
        if entry and entry.part.kind == "part" and entry.finished > self._overtaken and self._holds(entry):
            return entry.part.verdict, entry.part.result["reason"]
        if self._refusal and not (entry and entry.finished > self._overtaken):
            return "refused", self._refusal
        return "waiting", "for the next part"

    def _holds(self, entry: Entry) -> bool:
        station, age = self._station, time.monotonic() - entry.finished
        if entry.part.verdict != "pass":
            return age <= max(_OTHER_VERDICTS_S, station.settings.hold)
        return age <= station.settings.hold and entry.part.bundle == station.products.selected


def _file_is_arriving(source: Source) -> bool:
    """A file that is broken or half written gets its verdict only after the stall time."""
    return isinstance(source, WatchedFolder) and bool(source._arrivals.images)  # noqa: SLF001
