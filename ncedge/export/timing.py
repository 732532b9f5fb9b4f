"""The PyTorch model behind the backend interface, as the baseline that engines are measured against."""

from pathlib import Path

import numpy as np
import torch

from ncedge.branches.counting.prompted_counters import Sam3Counter
from ncedge.errors import NcedgeError
from ncedge.models.device import pick_device
from ncedge.runtime.backends.base import Backend, Tensors
from ncedge.runtime.backends.probes import prove
from ncedge.runtime.bundle import Family
from ncedge.training.model import TrainedModel

_WARMUP = 3  # runs before a recording, in which libraries allocate and choose kernels


class TorchBackend(Backend):
    """Eager in FP32. In FP16, which needs CUDA, it replays a CUDA graph."""

    name = "torch"

    @staticmethod
    def survey() -> str:
        return f"PyTorch {torch.__version__}"

    @staticmethod
    def reduced_precisions(graphs: list[str]) -> list[str]:
        return ["fp16"] if torch.cuda.is_available() else []

    def __init__(self, family: Family, precision: str, model_folder: Path) -> None:
        device = pick_device()
        trained = TrainedModel.load(model_folder, device)
        if not trained.manifest or trained.manifest.checksum != family.bundle.manifest.model:
            raise NcedgeError(f"{family.bundle.folder} was not exported from {model_folder} as it is now")
        self.device = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self.precision, self._detector = precision, trained.families[family.index].detector
        self._state = {name: torch.from_numpy(array).to(device) for name, array in family.state().items()}
        self._input = torch.zeros(family.input_shape, dtype=torch.uint8, device=device)
        self._graph: torch.cuda.CUDAGraph | None = None
        if precision == "fp16":
            self._detector.use_fp16()
            if not any(isinstance(module, Sam3Counter) for module in self._detector.modules()):
                self._record()  # SAM3 copies from the host as it runs, which cannot be recorded
        self.probe_error = prove(self, family)

    @torch.no_grad()
    def _record(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(_WARMUP):
                self._detector(self._input, self._state)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._outputs = self._detector(self._input, self._state)

    @torch.no_grad()
    def run(self, frames: np.ndarray) -> Tensors:
        self._input.copy_(torch.from_numpy(frames))
        if self._graph:
            self._graph.replay()
        else:
            self._outputs = self._detector(self._input, self._state)
        return {name: output.cpu().numpy() for name, output in self._outputs.items()}

    def close(self) -> None:
        self._graph = None
