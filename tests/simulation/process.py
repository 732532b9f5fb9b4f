"""The simulation for a whole child process, which calls `install` from a `sitecustomize` module."""

import atexit
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

from ncedge.runtime.backends import engines
from tests.simulation import gpu as simulated_gpu
from tests.simulation import tensorrt as simulated_tensorrt


def install(fp16_fault=None):
    """The FP16 engine can be `unbuildable`, give `wrong` or `nan` scores, or `crash` the process."""
    gpu = simulated_gpu.Gpu()

    def tamper(graph, outputs):
        if "graph-fp16" in graph:
            if fp16_fault == "crash":
                os.abort()
            outputs["score"] *= {"wrong": 1.2, "nan": float("nan")}.get(fp16_fault, 1)

    def build(command, **_):
        if fp16_fault == "unbuildable" and "graph-fp16" in command[4]:
            return CompletedProcess(command, 1, "[W] a hint\n[E] no tactic fits\nthe builder returned no engine")
        Path(command[5]).write_bytes(simulated_tensorrt.plan(command[4], gpu))
        return CompletedProcess(command, 0, "")

    for name, module in {
        "pycuda": SimpleNamespace(),
        "pycuda.driver": simulated_gpu.pycuda_driver(gpu),
        "cuda.bindings.driver": simulated_gpu.cuda_bindings(gpu),
        "tensorrt": simulated_tensorrt.tensorrt(gpu, {"tamper": tamper}),
    }.items():
        module.__spec__, sys.modules[name] = ModuleSpec(name, None), module
    engines.subprocess = SimpleNamespace(run=build, PIPE=None, STDOUT=None)
    atexit.register(lambda: (gpu.violations or gpu.memory) and os._exit(70))
