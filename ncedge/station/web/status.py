"""The answer of `/v1/status`. Its counts and lists are read from the record."""

import threading
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from ncedge.errors import NcedgeError
from ncedge.formats.record import RecordedPart
from ncedge.formats.record_search import Search, count_verdicts, find_parts
from ncedge.station.products import Products
from ncedge.station.station import Station

_TREND, _REJECTS = 120, 8  # parts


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
        self._station, self._lock = station, threading.Lock()
        self._read_up_to = station.numbers_before
        self._verdicts = Counter[str]()
        self._trend: deque[dict[str, Any]] = deque(maxlen=_TREND)
        self._rejects: deque[RecordedPart] = deque(maxlen=_REJECTS)

    def _catch_up(self) -> None:
        folder, last = self._station.archive.folder, self._station.archive.record.last_number
        if last == self._read_up_to:
            return
        new = Search(kind="part", after=self._read_up_to, before=last + 1)
        verdicts, parts = count_verdicts(folder, new), find_parts(folder, new, _TREND)
        rejects = find_parts(folder, new.model_copy(update={"verdict": ["reject", "review"]}), _REJECTS)
        self._verdicts += verdicts
        self._trend += [{key: part.result[key] for key in ("verdict", "score", "latency_ms")} for part in parts[::-1]]
        self._rejects.extendleft(rejects[::-1])
        self._read_up_to = last

    def __call__(self) -> dict[str, Any]:
        station, products, latest = self._station, self._station.products, self._station.latest
        with self._lock:
            with suppress(NcedgeError):  # the faults must show even if the record cannot be read
                self._catch_up()
            verdicts, trend, rejects = Counter(self._verdicts), list(self._trend), list(self._rejects)
        return {
            "bundle": products.selected,
            "bundles": {name: describe_product(products, name) for name in products.names},
            "faults": station.faults.by_kind(),
            "drift": products.drift,
            "started": station.started,
            "verdicts": verdicts,
            "yield": verdicts["pass"] / verdicts.total() if verdicts else None,
            "dropped_frames": station.dropped,
            "latest": latest and latest.part.to_dict() | {"age_s": time.monotonic() - latest.finished},
            "trend": trend,
            "rejects": [part.to_dict() for part in rejects if station.archive.picture(part)],
        }
