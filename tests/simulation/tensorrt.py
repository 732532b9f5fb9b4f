"""The simulated TensorRT runtime. An engine is a note of which graph was built for which GPU."""

import enum
import json
import weakref
from types import MappingProxyType, SimpleNamespace

import numpy as np

from ncedge.runtime.backends.onnx_runtime import import_onnxruntime

_TYPES = {"uint8": np.uint8, "float": np.float32, "float16": np.float16, "int32": np.int32}
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")


def plan(graph, gpu):
    return json.dumps({"graph": str(graph), "gpu": gpu.name}).encode()


def tensorrt(gpu, faults):
    """`faults` may hold `tamper(graph, outputs)`, which changes results; `refuse` fails a run, and `full` a start.

    `validity` is the answer to the next check of an engine's header.
    """

    class ILogger:
        WARNING = 2

    class EngineValidity:
        VALID, SUBOPTIMAL, INVALID = range(3)

    class EngineInvalidityDiagnostics:
        __members__ = MappingProxyType({"VERSION_MISMATCH": 1, "UNSUPPORTED_CC": 2})

    class Runtime:
        engine_header_size = 64

        def __init__(self, logger):
            gpu.call("Runtime")
            gpu.rule(
                faults.setdefault("first logger", weakref.ref(logger))() is logger, "the first logger was replaced"
            )

        def get_engine_validity(self, header):
            gpu.rule(len(header) >= self.engine_header_size, "the header is too short")
            return faults.pop("validity", (EngineValidity.VALID, 0))

        def deserialize_cuda_engine(self, data):
            gpu.call("deserialize")
            note = json.loads(data)
            return ICudaEngine(note["graph"]) if note["gpu"] == gpu.name else None

    class IRuntimeCache:
        _kernels = b""

        def deserialize(self, data):
            gpu.call("deserialize kernels")
            self._kernels = data if data == gpu.driver else b""
            return bool(self._kernels)

        def serialize(self):
            return memoryview(self._kernels)

    class IRuntimeConfig:
        __slots__ = ("_cache", "dynamic_shapes_kernel_specialization_strategy")

        def create_runtime_cache(self):
            return IRuntimeCache()

        def set_runtime_cache(self, cache):
            self._cache = weakref.ref(cache)  # the caller must keep it alive
            return True

    class DynamicShapesKernelSpecializationStrategy:
        EAGER = 1

    class ICudaEngine:
        def __init__(self, graph):
            self._graph = graph
            self._session = import_onnxruntime().InferenceSession(graph)
            self._inputs = {tensor.name: tensor for tensor in self._session.get_inputs()}
            self._outputs = {tensor.name: tensor for tensor in self._session.get_outputs()}
            self._tensors = self._outputs | self._inputs

        @property
        def num_io_tensors(self):
            return len(self._tensors)

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

        def get_tensor_dtype(self, name):
            return self._tensors[name].type[7:-1]

        def create_runtime_config(self):
            return IRuntimeConfig()

        def create_execution_context(self, config=None):
            gpu.settings = config
            gpu.call("create_execution_context")
            if config and not config._cache()._kernels:
                gpu.call("compile kernels")
                config._cache()._kernels = gpu.driver
            return None if faults.get("full") else IExecutionContext(self)

        def __del__(self):
            gpu.calls.append("engine freed" if gpu.stack else "engine freed with no context")

    class IExecutionContext:
        def __init__(self, engine):
            self._engine, self._addresses = engine, {}
            fixed = {name: t.shape for name, t in engine._tensors.items() if not isinstance(t.shape[0], str)}
            self._shapes = {name: tuple(shape) for name, shape in fixed.items()}

        def set_input_shape(self, name, shape):
            declared = self._engine._inputs[name].shape
            self._shapes[name] = tuple(shape)
            return len(declared) == len(shape) and all(
                isinstance(wanted, str) or wanted == given for wanted, given in zip(declared, shape, strict=True)
            )

        def get_tensor_shape(self, name):
            gpu.rule(self._engine._inputs.keys() <= self._shapes.keys(), "an output's shape before the inputs'")
            return self._shapes[name]

        def set_tensor_address(self, name, address):
            gpu.rule(type(address) is int and address % 256 == 0, f"{name} is not aligned to 256 bytes")
            self._addresses[name] = address
            return name in self._engine._tensors

        def execute_async_v3(self, handle):
            gpu.call("execute")
            gpu.rule(handle in gpu.streams, "execution on the default stream")
            gpu.rule(self._addresses.keys() == self._engine._tensors.keys(), "a tensor has no address")
            engine = self._engine
            session, graph, inputs, names = (engine._session, engine._graph, [*engine._inputs], [*engine._outputs])
            arrays = {name: self._array(name) for name in engine._tensors}
            for name, array in arrays.items():
                overlapping = [other for other in arrays.values() if np.shares_memory(array, other)]
                gpu.rule(len(overlapping) == 1, f"{name} overlaps another tensor")

            def work():
                outputs = dict(zip(names, session.run(names, {n: arrays[n] for n in inputs}), strict=True))
                faults.get("tamper", lambda *_: None)(graph, outputs)
                for name, values in outputs.items():
                    arrays[name][...] = values

            gpu.streams[handle].add(work)
            return not faults.get("refuse")

        def _array(self, name):
            dtype, shape = np.dtype(_TYPES[self._engine.get_tensor_dtype(name)]), self._shapes[name]
            return gpu.view(self._addresses[name], int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape)

    classes = (ILogger, Runtime, ICudaEngine, IExecutionContext, TensorIOMode)
    classes += (IRuntimeConfig, IRuntimeCache, DynamicShapesKernelSpecializationStrategy)
    classes += (EngineValidity, EngineInvalidityDiagnostics)
    return SimpleNamespace(
        __name__="tensorrt", __version__="10.3.0", nptype=_TYPES.get, **{kind.__name__: kind for kind in classes}
    )
