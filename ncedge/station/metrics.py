"""The station's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ncedge.station.line import Entry, Station

_FAULTS = ("camera", "input", "backend", "record", "archive", "broker")
_DRIFTS = ("exposure", "focus", "score")


def registry_of(station: Station) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    verdicts = Counter("ncedge_verdicts", "Verdicts given", ["bundle", "verdict"], registry=registry)
    latency = Histogram("ncedge_latency_seconds", "From decoded frame to result", registry=registry)
    dropped = Gauge("ncedge_dropped_frames", "Camera frames that were not read in time", registry=registry)
    dropped.set_function(lambda: station.source.dropped if station.source else 0)
    faults = Gauge("ncedge_fault", "1 while there is a fault", ["kind"], registry=registry)
    drifts = Gauge("ncedge_drift", "1 while there is a drift alarm", ["kind"], registry=registry)

    def watch(gauge: Gauge, kind: str, attribute: str) -> None:
        gauge.labels(kind).set_function(lambda: kind in getattr(station, attribute))

    for kind in _FAULTS:
        watch(faults, kind, "faults")
    for kind in _DRIFTS:
        watch(drifts, kind, "drift")

    def count(entry: Entry) -> None:
        verdicts.labels(entry.bundle, entry.result.verdict).inc()
        latency.observe(entry.result.latency_ms / 1000)

    station.listeners.append(count)
    return registry
