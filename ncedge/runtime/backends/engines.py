"""The cache of TensorRT engines: in the bundle, or in the user's cache if the bundle is read-only."""

import hashlib
import logging
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ncedge.errors import NcedgeError, describe, install_hint
from ncedge.formats.storage import json_digest, write_whole
from ncedge.runtime.bundle import Recipe

log = logging.getLogger(__name__)

RTX = "tensorrt_rtx"
ANY_RTX = "any-rtx"  # stands for the GPU in an engine built ahead of time
_BUILD_VERSION = 1  # raise it when build_engine changes what it builds


def import_tensorrt(recipe: Recipe | None = None) -> Any:
    """TensorRT or TensorRT for RTX. Where both are installed, a bundle's RTX engines decide."""
    prefer_rtx = recipe is not None and any((recipe.bundle.folder / "engines").glob(f"{RTX}-*.engine"))
    for name in (RTX, "tensorrt") if prefer_rtx else ("tensorrt", RTX):
        if find_spec(name):
            trt = import_module(name)
            if name != RTX and [int(n) for n in trt.__version__.split(".")[:2]] < [10, 3]:
                raise NcedgeError(f"TensorRT {trt.__version__} is too old; 10.3 or later is needed")
            return trt
    raise NcedgeError(f"TensorRT is not installed; {install_hint('gpu')}")


class EngineCache:
    """The engines of one graph under one TensorRT."""

    def __init__(self, recipe: Recipe, precision: str, trt: Any) -> None:
        self._recipe, self._precision, self._trt = recipe, precision, trt
        self._folders = (recipe.bundle.folder / "engines", user_cache_path("ncedge") / "engines")

    def _name(self, gpu: str) -> str:
        graph = self._recipe.graph_checksum(self._precision)
        options = [self._recipe.bundle.manifest.max_products, platform.system(), platform.machine(), _BUILD_VERSION]
        label = re.sub(r"[^a-z0-9]+", "-", gpu.lower())
        return (
            f"{self._trt.__name__}-{self._trt.__version__}-{label}-{self._precision}-"
            f"{json_digest([graph, *options])[:12]}.engine"
        )

    def stored(self, *gpus: str) -> Iterator[tuple[Path, bytes]]:
        """The intact engines for any of these GPUs."""
        for path in (folder / self._name(gpu) for gpu in gpus for folder in self._folders):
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
            arguments = [self._trt.__name__, self._recipe.graph(self._precision), output]
            arguments += [self._recipe.bundle.manifest.max_products, timings, *["--portable"] * (gpu == ANY_RTX)]
            child = subprocess.run(
                [sys.executable, "-m", "ncedge.runtime.backends.build_engine", *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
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
                log.warning("Cannot store the engine in %s: %s", path.parent, describe(error))
        raise NcedgeError("there is nowhere to store the engine")


def _checksum(plan: bytes) -> bytes:
    return hashlib.sha256(plan).hexdigest().encode()


def remove_engines(bundle_folder: Path) -> None:
    """Empty a bundle's cache of engines, and leave anything else that is in its folder."""
    for path in list(bundle_folder.glob("engines/tensorrt*")):
        if re.search(r"-[0-9a-f]{12}\.(engine|sha256)$", path.name):
            path.unlink()
