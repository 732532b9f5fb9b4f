"""Made-up features for the tests of the mathematics."""

import torch
from hypothesis import strategies as st

from ncedge.formats.products import Geometry
from ncedge.models.branch import Placement

seeds = st.integers(0, 10_000)
GEOMETRY = Geometry(size=(280, 140), tile=(280, 140), patch=14)


def randn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def placed(watched=None, width=16, geometry=GEOMETRY, earlier=None):
    return Placement(geometry, torch.ones(10, 20) if watched is None else watched, width, {}, earlier or {})


def numbered(embedding):
    return embedding | {"serial": torch.arange(len(next(iter(embedding.values()))))}
