"""The station's Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ncedge.station.entries import Entry
from ncedge.station.faults import KINDS
from ncedge.station.station import Station

_DRIFTS = ("exposure", "focus", "score")


def registry_of(station: Station) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    verdicts = Counter("ncedge_verdicts", "Verdicts given", ["bundle", "verdict"], registry=registry)
    latency = Histogram("ncedge_latency_seconds", "From decoded frame to result", registry=registry)
    dropped = Gauge("ncedge_dropped_frames", "Camera frames that were not read in time", registry=registry)
    dropped.set_function(lambda: station.dropped)
    faults = Gauge("ncedge_fault", "1 while there is a fault", ["kind"], registry=registry)
    drifts = Gauge("ncedge_drift", "1 while there is a drift alarm", ["kind"], registry=registry)

    def watch(gauge: Gauge, kind: str, present: Callable[[], dict[str, str]]) -> None:
        gauge.labels(kind).set_function(lambda: kind in present())

    for kind in KINDS:
        watch(faults, kind, station.faults.by_kind)
    for kind in _DRIFTS:
        watch(drifts, kind, lambda: station.products.drift)

    def count(entry: Entry) -> None:
        verdicts.labels(entry.part.bundle, entry.part.verdict).inc()
        latency.observe(entry.part.result["latency_ms"] / 1000)

    station.listeners.append(count)
    return registry
