"""Trying a bundle on this machine's GPU, with a report that survives whatever goes wrong."""

import json
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from ncedge import __version__
from ncedge.diagnostics.latency import power_mode
from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.storage import write_whole
from ncedge.runtime.building import graph_precisions
from ncedge.runtime.bundle import Bundle

log = logging.getLogger(__name__)

_KIND = "ncedge gpu-check"
_PACKAGES = re.compile(r"tensorrt|pycuda|cuda|nvidia|onnxruntime|opencv|numpy")
_LOG_LINES = 200  # kept from each end of a trial's output


def check_gpu(folder: Path, paths: Sequence[Path], runs: int, output: Path) -> dict[str, Any]:
    """Try each precision, and return the report. `output` is brought up to date before and after each trial."""
    if output.exists() and not (output.is_file() and _KIND.encode() in output.read_bytes()[:40]):
        raise UsageError(f"{output} exists, and is not an earlier report; name another file with -o")
    report: dict[str, Any] = {"kind": _KIND, "ncedge": __version__, "passed": False, "error": "it did not finish"}
    report |= {"machine": _machine(), "bundle": None, "trials": []}

    def save() -> None:
        write_whole(output, json.dumps(report, indent=1, allow_nan=False).encode())

    try:
        bundle = Bundle.open(folder)
    except (NcedgeError, OSError) as error:
        report["error"] = describe(error)
        save()
        return report
    report["bundle"] = _summary(bundle)
    backends = ["tensorrt", *["cuda"] * ("onnxruntime-gpu" in report["machine"]["packages"])]
    for backend, precision in ((name, each) for name in backends for each in graph_precisions(bundle)):
        trial = {"backend": backend, "precision": precision, "step": "start", "error": "it did not finish"}
        report["trials"].append(trial)
        save()
        log.info("Trying %s (%s); building an engine can take minutes", backend, precision)
        try:
            _run_trial(trial, folder, paths, runs)
        finally:
            save()
    failed = ["{backend} ({precision})".format_map(trial) for trial in report["trials"] if trial["error"]]
    report |= {"passed": not failed, "error": f"{', '.join(failed)} failed" if failed else None}
    save()
    return report


def _run_trial(trial: dict[str, Any], folder: Path, paths: Sequence[Path], runs: int) -> None:
    """Fill in a trial from a process of its own, since a driver can crash one or leave it unusable."""
    with tempfile.TemporaryDirectory() as scratch:
        record, output = Path(scratch, "trial.json"), Path(scratch, "output")
        record.write_text(json.dumps(trial))
        job = {"record": str(record), "folder": str(folder), "paths": list(map(str, paths)), "runs": runs}
        command = [sys.executable, "-u", "-X", "faulthandler", "-m", "ncedge.diagnostics.gpu_trial"]
        try:
            with output.open("wb") as file:
                status = subprocess.run(command, input=json.dumps(job).encode(), stdout=file, stderr=file).returncode
        finally:  # a user who interrupts a hang still gets the step and the output
            lines = output.read_text(errors="replace").splitlines()
            lines[_LOG_LINES:-_LOG_LINES] = ["..."] * (len(lines) > 2 * _LOG_LINES)
            trial |= json.loads(record.read_bytes()) | {"log": lines}
    if status:
        trial["error"] = f"its process crashed (exit {status})"


def _summary(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    families = [
        {"size": each.geometry.size, "branches": [b.name for b in each.branches], "products": len(each.products)}
        for each in manifest.families
    ]
    settings = manifest.model_dump(include={"ncedge", "preset", "precision", "batch"})
    return settings | {"checksum": manifest.checksum, "families": families}


def _machine() -> dict[str, Any]:
    """What can be learned without loading a GPU library."""
    packages: dict[str, str] = {}
    for found in distributions():  # in the order of the import path
        if _PACKAGES.match(name := (found.metadata["Name"] or "").lower().replace("_", "-")):
            packages.setdefault(name, found.version)
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": os.cpu_count(),
        "board": _first_line("/proc/device-tree/model"),
        "jetson_linux": _first_line("/etc/nv_tegra_release"),
        "power_mode": power_mode(),
        "driver": _first_line("/proc/driver/nvidia/version"),
        "packages": dict(sorted(packages.items())),
    }


def _first_line(path: str) -> str | None:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").partition("\n")[0].strip("\0 ")
    return None
