"""The answer of `/v1/status`."""

from collections import Counter
from typing import Any

from ncedge.runtime.pipeline import Pipeline
from ncedge.station.entries import Entry
from ncedge.station.products import Products
from ncedge.station.shelf import Slot
from ncedge.station.station import Station


def describe_product(products: Products, name: str) -> dict[str, Any]:
    """Its first view's bundle, and then each view's."""
    views = {view: _describe(products, (name, view), pipeline) for view, pipeline in products.pipelines(name).items()}
    return next(iter(views.values())) | {"views": views}


def _describe(products: Products, slot: Slot, pipeline: Pipeline) -> dict[str, Any]:
    approval, masters = products.papers(manifest := pipeline.bundle.manifest)
    return {
        "checksum": manifest.checksum,
        "backend": pipeline.backend.name,
        "precision": pipeline.backend.precision,
        "kinds": list(manifest.kinds),
        "approval": approval and approval.model_dump(exclude={"of"}),
        "masters": masters,
        "previous": products.shelf.previous(slot),
    }


class Status:
    def __init__(self, station: Station) -> None:
        self._station, self._verdicts = station, Counter[str]()
        station.listeners.append(self._count)

    def _count(self, entry: Entry) -> None:
        if entry.part.kind == "part":
            self._verdicts[entry.part.verdict] += 1

    def __call__(self) -> dict[str, Any]:
        station, products = self._station, self._station.products
        return {
            "bundle": products.selected,
            "bundles": {name: describe_product(products, name) for name in products.names},
            "faults": station.faults.by_kind(),
            "drift": products.drift,
            "masters": station.masters.state(),
            "started": station.started,
            "verdicts": dict(self._verdicts),
            "dropped_frames": station.dropped,
        }
