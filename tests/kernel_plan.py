"""The kernels that TensorRT for RTX plans for a graph. Its verbose log lists them, and it needs no GPU."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from ncedge.runtime.backends.build_engine import configure
from ncedge.runtime.bundle import Bundle

_BYTES = {"Int64": 8, "Float": 4, "Int32": 4, "Half": 2, "Int8": 1, "UInt8": 1, "Bool": 1}
_LAYER = re.compile(r"^Name: ([^,]+), LayerType: (\w+), (Inputs: .*), TacticName:", re.MULTILINE)
_TENSOR = re.compile(r"Dimensions: \[([-\d,]*)\].*?Datatype: (\w+)")
_NO_WORK = ("signal", "wait", "shape_call", "NoOp")


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str
    tensors: tuple[tuple[str, int], ...]  # the type and the number of values of all that it reads and writes

    @property
    def nbytes(self):
        return sum(_BYTES[kind] * values for kind, values in self.tensors)

    @property
    def converts(self):
        """Whether it rounds to whole numbers in a pass of its own, and not at the end of a product."""
        return self.kind == "kgen" and "Roun" in self.name


def plan_of(trt, graph, target="SM86"):
    """With one product. The default target is the nearest to a Jetson Orin."""
    messages = []

    class Listener(trt.ILogger):
        def log(self, _severity, message):
            messages.append(message)

    listener = Listener()
    builder, network, config, _parser = configure(trt, listener, graph, 1, [target])
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    assert builder.build_serialized_network(network, config), messages[-3:]
    layers = [layer for layer in _LAYER.findall("\n".join(messages)) if layer[1] not in _NO_WORK]
    return [Kernel(name, kind, tuple(map(_tensor, _TENSOR.findall(text)))) for name, kind, text in layers]


def build_real_engine(folder, precision):
    """For one kind of GPU, which takes a fraction of the time for all."""
    assert plan_of(pytest.importorskip("tensorrt_rtx"), Bundle.open(folder).families[0].graph(precision))


class Cost(NamedTuple):
    kernels: int
    conversions: int
    megabytes: float


def cost_of(plan):
    return Cost(len(plan), sum(each.converts for each in plan), sum(each.nbytes for each in plan) / 1e6)


def _tensor(found):
    sides, kind = found
    return kind, abs(math.prod(int(side) for side in sides.split(",") if side))
