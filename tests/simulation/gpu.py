"""The simulated device and its driver."""

import enum
import threading
from types import SimpleNamespace

import numpy as np


class Gpu:
    def __init__(self):
        self.name = "Simulated GPU"
        self.multiprocessors = 8
        self.driver = b"580"
        self.memory = {}  # address: bytes
        self.calls = []
        self.violations = []
        self.streams = {}
        self.pinned = []
        self.graphs = 0
        self.can_capture = True
        self.initialised = False
        self._next_address = 1 << 20
        self._thread = threading.local()

    @property
    def stack(self):
        return self._thread.__dict__.setdefault("stack", [])

    def rule(self, holds, message):
        if not holds:
            self.violations.append(message)
            raise AssertionError(message)

    def call(self, name):
        self.calls.append(name)
        self.rule(self.stack, f"{name} with no current context")

    def allocate(self, size):
        address, self._next_address = self._next_address, self._next_address + (size // 512 + 2) * 512
        self.memory[address] = np.full(size, 0x11, np.uint8)
        return address

    def view(self, address, size):
        for start, block in self.memory.items():
            if start <= address and address + size <= start + len(block):
                return block[address - start : address - start + size]
        self.rule(False, f"{size} bytes at {address:#x} are not allocated")


def pycuda_driver(gpu):
    class Context:
        def push(self):
            gpu.stack.append(self)

        @staticmethod
        def pop():
            gpu.rule(gpu.stack, "pop without a push")
            gpu.stack.pop()

    class Device:
        def __init__(self, index):
            gpu.rule(gpu.initialised and index == 0, "Device before init")

        def name(self):
            return gpu.name

        def compute_capability(self):
            return 8, 7

        def get_attribute(self, attribute):
            return {16: gpu.multiprocessors}[attribute]

        def total_memory(self):
            return 8 << 30

        def retain_primary_context(self):
            return Context()

    class Stream:
        """Work is done only when someone waits for it."""

        def __init__(self):
            gpu.call("Stream")
            self.handle, self.queue, self.recording = 1 + len(gpu.streams), [], None
            gpu.streams[self.handle] = self

        def add(self, work):
            (self.queue if self.recording is None else self.recording).append(work)

        def synchronize(self):
            gpu.call("synchronize")
            gpu.rule(self.recording is None, "synchronize during a capture")
            while self.queue:
                self.queue.pop(0)()

    class Allocation:
        def __init__(self, size):
            gpu.call("mem_alloc")
            gpu.rule(type(size) is int and size > 0, "mem_alloc takes a positive Python int")
            self.address = gpu.allocate(size)

        def __int__(self):
            return self.address

        def free(self):
            gpu.call("free")
            del gpu.memory[self.address]

    def pagelocked_empty(shape, dtype):
        gpu.call("pagelocked_empty")
        gpu.pinned.append(np.full(shape, 0x22, dtype))
        return gpu.pinned[-1]

    def as_bytes(array, pinned):
        gpu.rule(array.flags.c_contiguous, "a copy needs a contiguous array")
        gpu.rule(not pinned or any(array is each for each in gpu.pinned), "an async copy needs pinned memory")
        return array.reshape(-1).view(np.uint8)

    def memcpy_htod(address, array):
        gpu.call("memcpy_htod")
        gpu.view(address, array.nbytes)[:] = as_bytes(array, False)

    def memcpy_htod_async(address, array, stream):
        gpu.call("memcpy_htod_async")
        stream.add(lambda: np.copyto(gpu.view(address, array.nbytes), as_bytes(array, True)))

    def memcpy_dtoh_async(array, address, stream):
        gpu.call("memcpy_dtoh_async")
        stream.add(lambda: np.copyto(as_bytes(array, True), gpu.view(address, array.nbytes)))

    def memset_d8_async(address, value, count, stream):
        gpu.call("memset_d8_async")
        stream.add(lambda: gpu.view(address, count).fill(value))

    copies = (pagelocked_empty, memcpy_htod, memcpy_htod_async, memcpy_dtoh_async, memset_d8_async)
    return SimpleNamespace(
        init=lambda: setattr(gpu, "initialised", True),
        get_driver_version=lambda: 12060,
        device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT=16),
        Context=Context,
        Device=Device,
        Stream=Stream,
        mem_alloc=Allocation,
        **{function.__name__: function for function in copies},
    )


def cuda_bindings(gpu):
    status = enum.Enum("CUresult", "CUDA_SUCCESS CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")

    def begin(stream, mode):
        gpu.call("capture")
        gpu.rule("execute" in gpu.calls and not stream.queue, "a capture before the first run has finished")
        stream.recording = []
        return (status.CUDA_SUCCESS,)

    def end(stream):
        work, stream.recording = stream.recording, None
        return (status.CUDA_SUCCESS, work) if gpu.can_capture else (status(2), None)

    def instantiate(work, flags):
        gpu.graphs += 1
        return status.CUDA_SUCCESS, tuple(work)

    def launch(executable, stream):
        gpu.call("launch")
        stream.queue += executable
        return (status.CUDA_SUCCESS,)

    def destroy(executable):
        gpu.call("destroy")
        gpu.graphs -= 1
        return (status.CUDA_SUCCESS,)

    return SimpleNamespace(
        CUresult=status,
        CUstream=gpu.streams.__getitem__,
        CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1),
        cuStreamBeginCapture=begin,
        cuStreamEndCapture=end,
        cuGraphInstantiate=instantiate,
        cuGraphDestroy=lambda work: (status.CUDA_SUCCESS,),
        cuGraphLaunch=launch,
        cuGraphExecDestroy=destroy,
    )
