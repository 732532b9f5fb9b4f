"""The cache of TensorRT engines: in the bundle, or in the user's cache if the bundle is read-only."""

import hashlib
import logging
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ncedge.errors import NcedgeError, describe, install_hint
from ncedge.formats.storage import json_digest, write_whole
from ncedge.runtime.bundle import Family

log = logging.getLogger(__name__)

RTX = "tensorrt_rtx"
ANY_RTX = "any-rtx"  # stands for the GPU in an engine built ahead of time
_BUILD_VERSION = 1  # raise it when build_engine changes what it builds


def import_tensorrt(family: Family | None = None, start: Callable[[Any], None] = lambda _: None) -> Any:
    """TensorRT or TensorRT for RTX, whichever imports and can `start`. If both do, a bundle's RTX engines decide."""
    prefer_rtx = family is not None and any((family.bundle.folder / "engines").glob(f"{RTX}-*.engine"))
    failures = []
    for name in filter(find_spec, (RTX, "tensorrt") if prefer_rtx else ("tensorrt", RTX)):
        try:
            trt = import_module(name)
            if name != RTX and [int(n) for n in trt.__version__.split(".")[:2]] < [10, 3]:
                raise NcedgeError(f"TensorRT {trt.__version__} is too old; 10.3 or later is needed")
            start(trt)
        except Exception as error:  # a broken installation raises all sorts
            failures.append(f"{name} does not work ({describe(error)})")
            continue
        if failures and family:
            log.warning("Using %s, because %s", name, failures[0])
        return trt
    raise NcedgeError("; ".join(failures) or f"TensorRT is not installed; {install_hint('gpu')}")


def rtx_objection(trt: Any, runtime: Any, plan: bytes) -> str | None:
    """Why TensorRT for RTX cannot run an engine here, judging by its header."""
    validity, bits = runtime.get_engine_validity(plan[: runtime.engine_header_size])
    if validity == trt.EngineValidity.SUBOPTIMAL:
        log.warning("The engine was built for other GPUs, and may be slow. Delete it to build one for this GPU.")
    if validity != trt.EngineValidity.INVALID:
        return None
    causes = [name for name, bit in trt.EngineInvalidityDiagnostics.__members__.items() if bits & int(bit)]
    return f"TensorRT for RTX reports {', '.join(causes) or 'that it is invalid'}"


class EngineCache:
    """The engines of one graph under one TensorRT."""

    def __init__(self, family: Family, precision: str, trt: Any) -> None:
        self._family, self._precision, self._trt = family, precision, trt
        self._folders = (family.bundle.folder / "engines", user_cache_path("ncedge") / "engines")

    def _name(self, gpu: str) -> str:
        graph = self._family.graph_checksum(self._precision)
        options = [self._family.bundle.manifest.max_products, platform.system(), platform.machine(), _BUILD_VERSION]
        label = re.sub(r"[^a-z0-9]+", "-", gpu.lower())
        return (
            f"{self._trt.__name__}-{self._trt.__version__}-{label}-{self._precision}-"
            f"{json_digest([graph, *options])[:12]}.engine"
        )

    def _kernels_name(self, gpu: str) -> str:
        return self._name(f"{gpu} kernels").removesuffix(".engine") + ".kernels"

    def stored(self, *gpus: str) -> Iterator[tuple[Path, bytes]]:
        """The intact engines for any of these GPUs."""
        return self._intact(*map(self._name, gpus))

    def kernels(self, gpu: str) -> bytes:
        """What TensorRT for RTX compiled for this graph at an earlier start, or nothing."""
        found = sorted(self._intact(self._kernels_name(gpu)), key=lambda stored: stored[0].stat().st_mtime)
        return found[-1][1] if found else b""  # the newest, since a read-only bundle may hold stale ones

    def store_kernels(self, gpu: str, kernels: bytes) -> None:
        with suppress(NcedgeError):  # they only shorten the next start
            self._store(self._kernels_name(gpu), kernels)

    def _intact(self, *names: str) -> Iterator[tuple[Path, bytes]]:
        for path in (folder / name for name in names for folder in self._folders):
            if not path.is_file():
                continue
            plan, checksum = path.read_bytes(), path.with_suffix(".sha256")
            if checksum.is_file() and checksum.read_bytes() == _checksum(plan):
                yield path, plan
            else:
                log.warning("%s is truncated or altered, and is not used", path)

    def build(self, gpu: str) -> tuple[Path, bytes]:
        """Build an engine for the GPU present, or for `ANY_RTX` with none, and store it."""
        log.info("Building the %s engine for %s; this can take minutes", self._precision, gpu)
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "plan")
            timings = self._folders[1] / f"{json_digest([self._trt.__version__, gpu])[:12]}.timings"
            arguments = [self._trt.__name__, self._family.graph(self._precision), output]
            arguments += [self._family.bundle.manifest.max_products, timings, *["--portable"] * (gpu == ANY_RTX)]
            child = subprocess.run(
                [sys.executable, "-m", "ncedge.runtime.backends.build_engine", *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            log.debug("The builder's output:\n%s", child.stdout)
            if child.returncode != 0:
                lines = child.stdout.strip().splitlines()
                # The first error is the cause; TensorRT follows it with misleading ones.
                causes = [line for line in lines if "[E]" in line][:1] + lines[-1:]
                raise NcedgeError(f"the engine build failed (exit {child.returncode}): {' '.join(causes)}")
            plan = output.read_bytes()
        return self._store(self._name(gpu), plan), plan

    def _store(self, name: str, plan: bytes) -> Path:
        for path in (folder / name for folder in self._folders):
            try:
                write_whole(path.with_suffix(".sha256"), _checksum(plan))
                write_whole(path, plan)
                return path
            except OSError as error:
                log.warning("Cannot store %s: %s", path, describe(error))
        raise NcedgeError("there is nowhere to store the engine")


def _checksum(plan: bytes) -> bytes:
    return hashlib.sha256(plan).hexdigest().encode()


def remove_engines(bundle_folder: Path) -> None:
    """Empty a bundle's cache of engines, and leave anything else that is in its folder."""
    for path in list(bundle_folder.glob("engines/tensorrt*")):
        if re.search(r"-[0-9a-f]{12}\.(engine|kernels|sha256)$", path.name):
            path.unlink()
