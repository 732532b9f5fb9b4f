"""What every backend offers."""

from abc import ABC, abstractmethod

import numpy as np

from ncedge.runtime.bundle import Family

INPUT = "image"
Tensors = dict[str, np.ndarray]


class Backend(ABC):
    """A family's graph, ready on a device with the learned state beside it. One caller at a time."""

    name: str
    on_gpu = False
    device: str
    precision: str  # fp32, fp16, bf16, int8 or int8+bf16
    probe_error: float  # the largest score error on the probes, once proven

    @staticmethod
    @abstractmethod
    def survey() -> str:
        """What this backend would run on here. Raises the reason if it cannot."""

    @staticmethod
    def reduced_precisions(graphs: list[str]) -> list[str]:
        """Those that should beat FP32 here, the likeliest first, for a family with `graphs` in these precisions."""
        # By TensorRT's kernel plan, the INT8 engine moves more bytes than the FP16 one.
        return [name for name in ("fp16", "int8") if name in graphs]

    @staticmethod
    def remark(precision: str) -> str | None:
        """What a user should know of this precision here."""
        return None

    @abstractmethod
    def __init__(self, family: Family, precision: str) -> None: ...

    @abstractmethod
    def run(self, frames: np.ndarray) -> Tensors:
        """The graph's named outputs for (batch, H, W, 3) uint8 RGB. Later calls leave them alone."""

    @abstractmethod
    def close(self) -> None:
        """Free the device. Harmless to repeat."""

    def __str__(self) -> str:
        return f"{self.name} ({self.precision}) on {self.device}"
