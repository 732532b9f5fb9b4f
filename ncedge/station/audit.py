"""Writing the audit trail."""

import logging
from typing import Any

from ncedge.errors import NcedgeError
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.record import timestamp
from ncedge.formats.record_audit import STATION, Action, Actor, Event, find_events
from ncedge.station.archive import Archive
from ncedge.station.products import Change, Products

log = logging.getLogger(__name__)


class Audit:
    def __init__(self, archive: Archive, products: Products) -> None:
        self._archive, self._products = archive, products
        products.listeners.append(self._note_change)
        self._note_change("start", STATION)

    def note(self, action: Action, by: Actor, product: str, details: dict[str, Any], time: str | None = None) -> Event:
        """Store an event, with the number that the next part will get."""
        record = self._archive.record
        event = Event(action, by, product, record.last_number + 1, details, time or timestamp())
        try:
            record.audit(event.to_row())
        except NcedgeError as error:  # the next verdict raises the fault
            log.warning("The audit trail lacks that someone %s: %s", event.words, error)
        return event

    def events(self, action: Action, product: str) -> list[Event]:
        """Newest first."""
        return find_events(self._archive.folder, action=action, product=product)

    def _note_change(self, change: Change, by: Actor) -> None:
        if change == "select":
            self.note("selected", by, self._products.selected, {})
            return
        for product in self._products.names:
            loads = self.events("loaded", product)
            for view, manifest in self._products.manifests(product).items():
                checksums = [event.details["checksum"] for event in loads if event.details["view"] == view]
                if checksums[:1] != [manifest.checksum]:
                    self._note_bundle(product, view, manifest, change, by, checksums)

    def _note_bundle(
        self, product: str, view: str, manifest: BundleManifest, how: Change, by: Actor, known: list[str]
    ) -> None:
        approval = self._products.papers(manifest).approval
        details = {
            "view": view,
            "checksum": manifest.checksum,
            "model": manifest.model,
            "limits": {each.name: each.limit_factor for each in manifest.products},
            "limit_origins": {each.name: each.limit_origin for each in manifest.products if each.limit_origin},
        }
        if approval and manifest.checksum not in known:
            self.note("approved", Actor(approval.by, "engineer"), product, details, approval.time)
        self.note("loaded", by, product, details | {"how": how, "approved_by": approval and approval.by})
