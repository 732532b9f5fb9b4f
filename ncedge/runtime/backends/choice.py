"""Choosing a backend. None is handed out before it has passed the bundle's probes."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import distributions
from importlib.util import find_spec

from ncedge.errors import NcedgeError, check_choice, describe
from ncedge.runtime.backends.base import Backend
from ncedge.runtime.backends.onnx_runtime import CpuBackend, CudaBackend
from ncedge.runtime.backends.openvino import OpenVinoBackend
from ncedge.runtime.backends.probes import prove
from ncedge.runtime.backends.race import Race
from ncedge.runtime.backends.tensorrt import TensorRTBackend
from ncedge.runtime.bundle import Bundle, Family

log = logging.getLogger(__name__)

BACKENDS: dict[str, type[Backend]] = {  # fastest first
    kind.name: kind for kind in (TensorRTBackend, CudaBackend, OpenVinoBackend, CpuBackend)
}


def open_backend(family: Family, name: str = "auto", precision: str = "auto") -> Backend:
    """The fastest proven backend. Only what is left to `auto` falls back, and it says so."""
    check_choice("backend", name, ("auto", *BACKENDS))
    check_choice("precision", precision, ("auto", "fp32"))
    failures: list[str] = []
    for kind in BACKENDS.values() if name == "auto" else [BACKENDS[name]]:
        try:
            runtime = kind.survey()
            reduced = kind.reduced_precisions(family.precisions) if precision == "auto" else []
        except Exception as error:
            failures.append(f"{kind.name}: {describe(error)}")
            continue
        race = Race(family, runtime, [*reduced, "fp32"])
        if backend := race.winner(_proven(kind, family, race.order, failures)):
            if failures:
                log.warning("Running %s instead of\n  %s", backend, "\n  ".join(failures))
            if remark := kind.remark(backend.precision):
                log.info("%s", remark)
            return backend
    if len(failures) == 1:
        raise NcedgeError(f"cannot run {family.bundle.folder} on {failures[0]}")
    raise NcedgeError(f"cannot run {family.bundle.folder}:\n  " + "\n  ".join(failures))


def _proven(kind: type[Backend], family: Family, precisions: list[str], failures: list[str]) -> Iterator[Backend]:
    """Each is opened when it is asked for. Those that fail are added to `failures`."""
    for precision in precisions:
        try:
            yield open_proven(kind, family, precision)
        except Exception as error:
            failures.append(f"{kind.name} ({precision}): {describe(error)}")


def open_proven(kind: type[Backend], family: Family, precision: str) -> Backend:
    backend = kind(family, precision)
    try:
        backend.probe_error = prove(backend, family)
    except BaseException:
        backend.close()
        raise
    return backend


def survey() -> dict[str, tuple[bool, str]]:
    """Whether each backend can run on this machine, with what or why not."""
    found = {}
    for name, kind in BACKENDS.items():
        try:
            found[name] = (True, kind.survey())
        except Exception as error:
            found[name] = (False, describe(error))
    return found


def gpu_is_installed() -> bool:
    """Whether this environment was made for a GPU. The hardware cannot tell, since a broken one may be gone."""
    return bool(find_spec("pycuda") or list(distributions(name="onnxruntime-gpu")))


def open_backends(bundle: Bundle, name: str = "auto", precision: str = "auto") -> list[Backend]:
    """One proven backend for each of a bundle's families, all of the kind that the first one gets."""
    backends: list[Backend] = []
    with ExitStack() as opened:
        for family in bundle.families:
            backends.append(open_backend(family, backends[0].name if backends else name, precision))
            opened.callback(backends[-1].close)
        opened.pop_all()
    return backends
