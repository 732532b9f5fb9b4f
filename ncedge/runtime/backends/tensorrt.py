"""TensorRT 10.3+, 11 and RTX through pycuda: per frame one upload, one launch and one download."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from ncedge.errors import NcedgeError, describe, install_hint
from ncedge.runtime.backends.base import INPUT, Backend, Tensors
from ncedge.runtime.backends.cuda_graph import CudaGraph
from ncedge.runtime.backends.engines import ANY_RTX, RTX, EngineCache, import_tensorrt, rtx_objection
from ncedge.runtime.bundle import Family

log = logging.getLogger(__name__)

_ALIGNMENT = 256  # bytes, for every tensor address


def _start_cuda() -> Any:
    if not find_spec("pycuda"):
        raise NcedgeError(f"pycuda is not installed; {install_hint('gpu')}")
    try:
        cuda = import_module("pycuda.driver")
        cuda.init()
        cuda.Device(0)
    except Exception as error:  # with no driver, pycuda raises all sorts
        raise NcedgeError(f"no working NVIDIA driver or GPU ({describe(error)})") from None
    return cuda


def describe_gpu() -> dict[str, Any]:
    cuda = _start_cuda()
    gpu, driver = cuda.Device(0), cuda.get_driver_version()
    return {
        "name": gpu.name(),
        "capability": "sm{}{}".format(*gpu.compute_capability()),
        "multiprocessors": gpu.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT),
        "memory_mb": round(gpu.total_memory() / 1e6),
        "driver_cuda": f"{driver // 1000}.{driver % 1000 // 10}",
    }


@cache
def _primary_context(device_class: Any) -> Any:
    """Retained once and never released, since other libraries in the process may share it."""
    return device_class(0).retain_primary_context()


@cache
def _logger(interface: Any) -> Any:
    """Never freed, since TensorRT goes on using the first logger of a process. Its own would write to stdout."""

    class Forwarder(interface):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(interface.WARNING):
                log.warning("TensorRT: %s", message)

    return Forwarder()


def _check(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise NcedgeError(f"TensorRT could not {action}")


class TensorRTBackend(Backend):
    name = "tensorrt"
    on_gpu = True
    _context: Any  # TensorRT's execution context
    _kernels: Any  # TensorRT for RTX's runtime cache

    @staticmethod
    def survey() -> str:
        gpu = _start_cuda().Device(0).name()
        trt = import_tensorrt()
        return f"{trt.__name__} {trt.__version__} on {gpu}"

    def __init__(self, family: Family, precision: str) -> None:
        self._cuda, gpu = _start_cuda(), describe_gpu()
        self.device, self.precision = gpu["name"], precision
        # Orin Nano, NX and AGX have one name and one capability.
        label = "{name} {capability} x{multiprocessors}".format_map(gpu)
        self._allocations: list[Any] = []
        self._graph: CudaGraph | None = None
        self._cuda_context = _primary_context(self._cuda.Device)
        try:
            with self._current():
                self._trt = import_tensorrt(family, self._start_runtime)
                engines = EngineCache(family, precision, self._trt)
                self._load(engines, label)
                compiled = self._start_engine(engines, label)
                self._stream = self._cuda.Stream()
                self._bind_state(family.state())
                self._bind_input(family.input_shape)
                self._bind_outputs()
                self._record()
                if not compiled:
                    engines.store_kernels(label, bytes(self._kernels.serialize()))
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make the CUDA context current in whichever thread is calling."""
        self._cuda_context.push()
        try:
            yield
        finally:
            self._cuda.Context.pop()

    def _start_runtime(self, trt: Any) -> None:
        self._runtime = trt.Runtime(_logger(trt.ILogger))

    def _load(self, engines: EngineCache, gpu: str) -> None:
        for path, plan in engines.stored(gpu, ANY_RTX):
            if not (objection := self._deserialize(plan)):
                return
            log.warning("%s is not used: %s", path, objection)
        objection = self._deserialize(engines.build(gpu)[1])
        _check(not objection, f"load the engine that it had just built: {objection}")

    def _deserialize(self, plan: bytes) -> str | None:
        """Load an engine, or return why it cannot run here."""
        if self._trt.__name__ == RTX and (objection := rtx_objection(self._trt, self._runtime, plan)):
            return objection
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        return "it does not suit this machine" if self._engine is None else None

    def _start_engine(self, engines: EngineCache, gpu: str) -> bool:
        """Returns whether its kernels were compiled beforehand."""
        compiled = True
        if self._trt.__name__ == RTX:  # by default it starts on stand-in kernels, which a CUDA graph would keep
            self._settings = self._engine.create_runtime_config()
            eager = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
            self._settings.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernels, stored = self._settings.create_runtime_cache(), engines.kernels(gpu)
            compiled = bool(stored) and self._kernels.deserialize(stored)  # it refuses those of another driver
            _check(self._settings.set_runtime_cache(self._kernels), "keep its compiled kernels")
            self._context = self._engine.create_execution_context(self._settings)
        else:
            self._context = self._engine.create_execution_context()
        _check(self._context is not None, "start the engine; the GPU may be out of memory")
        return compiled

    def _names(self, mode: Any) -> list[str]:
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        return [name for name in names if self._engine.get_tensor_mode(name) == mode]

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name)))

    def _allocate(self, size: int) -> int:
        self._allocations.append(self._cuda.mem_alloc(size))
        return int(self._allocations[-1])

    def _bind_input_like(self, name: str, array: np.ndarray) -> int:
        _check(self._dtype(name) == array.dtype, f"take {name} as {array.dtype}")
        _check(self._context.set_input_shape(name, array.shape), f"take {name} in shape {array.shape}")
        address = self._allocate(array.nbytes)
        _check(self._context.set_tensor_address(name, address), f"bind {name}")
        return address

    def _bind_state(self, state: Tensors) -> None:
        """Upload what was learned. It stays on the device."""
        inputs = set(self._names(self._trt.TensorIOMode.INPUT))
        _check(inputs == {INPUT, *state}, f"match the engine's inputs {sorted(inputs)} to the bundle")
        for name, array in state.items():
            self._cuda.memcpy_htod(self._bind_input_like(name, array), array)

    def _bind_input(self, shape: tuple[int, ...]) -> None:
        self._upload = self._cuda.pagelocked_empty(shape, np.uint8)
        self._upload_address = self._bind_input_like(INPUT, self._upload)

    def _bind_outputs(self) -> None:
        """Lay all outputs out in one block, so that one copy fetches them."""
        self._layout, size = {}, 0
        for name in self._names(self._trt.TensorIOMode.OUTPUT):
            shape, dtype = tuple(self._context.get_tensor_shape(name)), self._dtype(name)
            self._layout[name] = (shape, dtype, size)
            size += -(-int(np.prod(shape)) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        self._download = self._cuda.pagelocked_empty(size, np.uint8)
        self._download_address = self._allocate(size)
        for name, (_, _, offset) in self._layout.items():
            _check(self._context.set_tensor_address(name, self._download_address + offset), f"bind {name}")

    def _enqueue(self) -> None:
        # All ones is NaN, so an output that the engine did not write cannot repeat the last frame's pass.
        self._cuda.memset_d8_async(self._download_address, 0xFF, self._download.nbytes, self._stream)
        self._cuda.memcpy_htod_async(self._upload_address, self._upload, self._stream)
        _check(self._context.execute_async_v3(self._stream.handle), "run the engine")
        self._cuda.memcpy_dtoh_async(self._download, self._download_address, self._stream)

    def _record(self) -> None:
        """Replace hundreds of kernel launches by one. The probes then test the replay."""
        self._upload.fill(0)
        self._enqueue()  # TensorRT sets itself up on the first run, which must not be recorded
        self._stream.synchronize()
        try:
            self._graph = CudaGraph(self._stream.handle, self._enqueue)
        except Exception as error:
            log.warning("Running without a CUDA graph, which is a little slower: %s", describe(error))

    def run(self, frames: np.ndarray) -> Tensors:
        self._upload[:] = frames
        self._download.fill(0xFF)
        with self._current():
            try:
                self._graph.launch() if self._graph else self._enqueue()
            finally:
                self._stream.synchronize()
        block = np.array(self._download)
        return {name: np.ndarray(s, dtype, block, at) for name, (s, dtype, at) in self._layout.items()}

    def close(self) -> None:
        if self._cuda_context is None:
            return
        try:
            with self._current():  # everything is freed in its own context, and the users before the used
                if self._graph:
                    self._graph.close()
                self._graph = self._context = None
                self._settings = None
                self._kernels = None
                self._engine = None
                self._runtime = None
                while self._allocations:
                    self._allocations.pop().free()
                self._upload = self._download = self._stream = None
        except Exception as error:  # after a device fault every call fails, and would hide the cause
            log.warning("The GPU's memory could not be freed: %s", describe(error))
        self._cuda_context = None
