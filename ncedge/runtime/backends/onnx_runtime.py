"""ONNX Runtime, on CUDA or on any CPU."""

import os
import platform
from importlib.util import find_spec
from typing import Any

import numpy as np

from ncedge.errors import NcedgeError, install_hint
from ncedge.runtime.backends.base import INPUT, Backend, Tensors
from ncedge.runtime.backends.processor import int8_remark
from ncedge.runtime.bundle import Family

_CUDA = "CUDAExecutionProvider"


def import_onnxruntime(extra: str = "cpu") -> Any:
    if not find_spec("onnxruntime"):
        raise NcedgeError(f"onnxruntime is not installed; {install_hint(extra)}")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a station calls nobody
    import onnxruntime

    return onnxruntime


class CpuBackend(Backend):
    name = "cpu"
    remark = staticmethod(int8_remark)

    @staticmethod
    def survey() -> str:
        return f"ONNX Runtime {import_onnxruntime().__version__} on {platform.machine()}"

    @staticmethod
    def reduced_precisions(graphs: list[str]) -> list[str]:
        return ["int8"] if "int8" in graphs else []

    def __init__(self, family: Family, precision: str) -> None:
        self.device, self.precision = f"{platform.machine()} CPU", precision
        self._open(family, ["CPUExecutionProvider"], "cpu")

    def _open(self, family: Family, providers: list[Any], memory: str) -> None:
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.log_severity_level = 3
        self._session = ort.InferenceSession(family.graph(self.precision), options, providers=providers)
        self._session.disable_fallback()
        if memory == "cuda" and _CUDA not in self._session.get_providers():
            raise NcedgeError("ONNX Runtime could not start CUDA and offered the CPU instead")
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._binding = self._session.io_binding()
        self._host_state = family.state()  # on the CPU, ONNX Runtime reads these arrays in place
        self._state = {
            name: ort.OrtValue.ortvalue_from_numpy(array, memory, 0) for name, array in self._host_state.items()
        }
        for name, value in self._state.items():
            self._binding.bind_ortvalue_input(name, value)

    def run(self, frames: np.ndarray) -> Tensors:
        self._binding.bind_cpu_input(INPUT, frames)
        for name in self._outputs:
            self._binding.bind_output(name)
        self._session.run_with_iobinding(self._binding)
        return dict(zip(self._outputs, self._binding.copy_outputs_to_cpu(), strict=True))

    def close(self) -> None:
        self._binding = self._session = None
        self._state = self._host_state = {}


class CudaBackend(CpuBackend):
    name = "cuda"
    on_gpu = True

    @staticmethod
    def survey() -> str:
        ort = import_onnxruntime("gpu")
        if _CUDA not in ort.get_available_providers():
            raise NcedgeError("this ONNX Runtime has no CUDA; install onnxruntime-gpu in its place")
        ort.preload_dlls()  # finds CUDA and cuDNN where pip put them
        try:  # the provider is listed even where there is no driver
            ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "cuda", 0)
        except Exception:
            raise NcedgeError("ONNX Runtime finds no working CUDA driver, libraries or GPU") from None
        return f"ONNX Runtime {ort.__version__} with CUDA"

    @staticmethod
    def reduced_precisions(graphs: list[str]) -> list[str]:
        return ["fp16"] if "fp16" in graphs else []  # on CUDA, ONNX Runtime has no integer kernels for Q/DQ

    def __init__(self, family: Family, precision: str) -> None:
        self.device, self.precision = "CUDA device 0", precision
        self._open(family, [(_CUDA, {"use_tf32": "0"})], "cuda")
