"""Recording a stream's work once and replaying it with one launch. pycuda has no call for this."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ncedge.errors import NcedgeError


class CudaGraph:
    """Addresses and shapes are frozen at recording. The CUDA context must be current in every call."""

    def __init__(self, stream: int, enqueue: Callable[[], None]) -> None:
        self._driver = import_module("cuda.bindings.driver")
        self._stream = self._driver.CUstream(stream)
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        try:
            enqueue()
        finally:  # a stream that is left capturing is unusable
            graph = self._call("cuStreamEndCapture", self._stream)
        try:
            self._executable = self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise NcedgeError(f"{name} failed with {status.name}")
        return results[0] if results else None

    def launch(self) -> None:
        self._call("cuGraphLaunch", self._executable, self._stream)

    def close(self) -> None:
        self._call("cuGraphExecDestroy", self._executable)
