"""Made-up features for the tests of the mathematics."""

import torch
from hypothesis import strategies as st

from ncedge.branches.origins import LeaveOut, origins_of
from ncedge.formats.products import Geometry
from ncedge.models.encoders import unit

seeds = st.integers(0, 10_000)
GEOMETRY = Geometry(size=(280, 140), tile=(280, 140), patch=14)


def randn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def with_origins(embedding, seed=0):
    count = len(next(iter(embedding.values())))
    origin = origins_of(torch.arange(count), unit(randn(seed, count, 64)), 50 * randn(seed + 1, count, 64))
    return embedding | {"origin": origin}, LeaveOut(origin)
