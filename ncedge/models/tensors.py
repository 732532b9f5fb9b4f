"""Features, learned state and stored files are all flat mappings with dotted names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def scope(tensors: Tensors, prefix: str) -> Tensors:
    """The entries under `prefix.`, without it."""
    return {k.removeprefix(f"{prefix}."): v for k, v in tensors.items() if k.startswith(f"{prefix}.")}


def prefixed(tensors: Tensors, prefix: str) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def take(tensors: Tensors, rows: Any) -> Tensors:
    """The same rows of every entry."""
    return {name: tensor[rows] for name, tensor in tensors.items()}


def concatenate(parts: Sequence[Tensors]) -> Tensors:
    """Join the rows of mappings with the same names. Empty mappings are skipped."""
    parts = [part for part in parts if part]
    return {name: torch.cat([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def sampled(sample: Tensors, new: Tensors, capacity: int) -> Tensors:
    """A uniform sample of a whole stream, in random order: the rows with the highest random `priority`."""
    rows = next(iter(new.values()))
    merged = concatenate([sample, new | {"priority": torch.rand(len(rows)).to(rows.device)}])
    return take(merged, merged["priority"].argsort(descending=True)[:capacity])


def dots(points: Tensor, rows: Tensor) -> Tensor:
    """(..., L, R) products of (..., L, D) points with (..., R, D) rows.

    On a CPU one set of rows goes through oneDNN, since PyTorch's usual library takes over twice as long on AMD's.
    """
    plain = rows.is_cpu and rows.dtype == torch.float32 and rows.shape[:-2].numel() == 1 and points.numel() > 0
    if plain and not torch.compiler.is_exporting() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return torch.ops.mkldnn._linear_pointwise(points, rows.flatten(0, -2).contiguous(), None, "none", [], "")  # noqa: SLF001
    return points @ rows.transpose(-2, -1)


def pad_rows(tensor: Tensor, rows: int) -> Tensor:
    """Fill a fixed capacity by repeating rows, which changes no nearest neighbour."""
    return tensor[torch.arange(rows, device=tensor.device) % len(tensor)]
