"""What every backend offers."""

from abc import ABC, abstractmethod

import numpy as np

from ncedge.runtime.bundle import Recipe

INPUT = "image"
Tensors = dict[str, np.ndarray]


class Backend(ABC):
    """A recipe's graph, ready on a device with the learned state beside it. One caller at a time."""

    name: str
    device: str
    precision: str  # fp32, fp16 or bf16
    probe_error: float  # the largest score error on the probes, once proven

    @staticmethod
    @abstractmethod
    def survey() -> str:
        """What this backend would run on here. Raises the reason if it cannot."""

    @staticmethod
    def reduced_precision() -> str | None:
        """The precision below FP32 that is faster here, if there is one."""
        return None

    @abstractmethod
    def __init__(self, recipe: Recipe, precision: str) -> None: ...

    @abstractmethod
    def run(self, frames: np.ndarray) -> Tensors:
        """The graph's named outputs for (batch, H, W, 3) uint8 RGB. Later calls leave them alone."""

    @abstractmethod
    def close(self) -> None:
        """Free the device. Harmless to repeat."""

    def __str__(self) -> str:
        return f"{self.name} ({self.precision}) on {self.device}"
