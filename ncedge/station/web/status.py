"""The answer of `/v1/status`."""

from collections import Counter
from typing import Any

from ncedge.station.entries import Entry
from ncedge.station.products import Products
from ncedge.station.station import Station


def describe_product(products: Products, name: str) -> dict[str, Any]:
    """Its first view's bundle, and then each view's."""
    views = {
        view: {
            "checksum": each.bundle.manifest.checksum,
            "backend": each.backend.name,
            "precision": each.backend.precision,
        }
        for view, each in products.pipelines(name).items()
    }
    return next(iter(views.values())) | {"views": views}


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
            "started": station.started,
            "verdicts": dict(self._verdicts),
            "dropped_frames": station.dropped,
        }
