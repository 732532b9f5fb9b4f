"""Building engines before the first inspection."""

import logging
from importlib import import_module

from ncedge.errors import describe, require
from ncedge.formats.bundle import PRECISIONS
from ncedge.runtime.backends.choice import open_backends
from ncedge.runtime.backends.engines import ANY_RTX, RTX, EngineCache
from ncedge.runtime.backends.tensorrt import TensorRTBackend
from ncedge.runtime.bundle import Bundle

log = logging.getLogger(__name__)


def graph_precisions(bundle: Bundle) -> list[str]:
    """The precisions that all of a bundle's families have a graph for."""
    return [name for name in PRECISIONS if all(name in family.precisions for family in bundle.families)]


def build_for_target(bundle: Bundle, target: str) -> None:
    """Build, or find cached, what `export --target` asks for."""
    if target == "rtx":
        require("rtx")
        for family in bundle.families:
            for precision in TensorRTBackend.reduced_precisions(family.precisions) or ["fp32"]:
                cache = EngineCache(family, precision, import_module(RTX))
                path, _ = next(cache.stored(ANY_RTX), None) or cache.build(ANY_RTX)
                log.info("%s is ready; a station checks it against the probes before using it", path)
    elif target in ("auto", "tensorrt"):
        if target == "auto":
            try:
                TensorRTBackend.survey()
            except Exception as error:  # a broken installation fails on import
                log.info("No engine was built (%s). Run `ncedge build` on the station.", describe(error))
                return
        log.info("%s", build(bundle, "tensorrt"))


def build(bundle: Bundle, backend_name: str, precision: str = "auto") -> str:
    """Open a backend, which builds and caches its engine and proves it. Returns what to tell the user."""
    backends = open_backends(bundle, backend_name, precision)
    for backend in backends:
        backend.close()
    error = max(backend.probe_error for backend in backends)
    return f"{backends[0]} is ready, within {error:.3%} of PyTorch on the probes"
