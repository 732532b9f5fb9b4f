"""Where PyTorch runs."""

import torch

from ncedge.errors import NcedgeError, check_choice


def pick_device(name: str = "auto") -> torch.device:
    """CUDA where there is one, set to compute in full FP32 as the station's reference does."""
    check_choice("device", name, ("auto", "cuda", "cpu"))
    if name == "cuda" and not torch.cuda.is_available():
        raise NcedgeError("PyTorch finds no CUDA device")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
