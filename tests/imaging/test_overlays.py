"""What an operator sees: where the heat is, and in which colour."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from ncedge.demo.drawing import draw_part
from ncedge.formats.products import Geometry
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.overlays import overlay
from ncedge.imaging.presence import learn_presence
from ncedge.models.fusion import sharpen
from ncedge.runtime.findings import _part_first
from ncedge.runtime.regions import find_regions

GEOMETRY = Geometry(size=(512, 384), tile=(512, 384), patch=1)


@given(st.floats(1.01, 30))
@example(1.92838)  # one column lies a hair above the limit
def test_nothing_above_the_limit_is_green_and_the_peak_is_red(peak):
    values = np.tile(np.linspace(0, peak, 512, dtype=np.float32), (384, 1))
    picture = overlay(np.full((384, 512), 128, np.uint8), AnomalyMap(values, GEOMETRY, (384, 512)), [], [])
    blue, green, red = picture.astype(int).transpose(2, 0, 1)
    assert (red[values > 1] > green[values > 1] + 40).all() and (picture[values < 0.9] == 128).all()
    assert red[0, -1] > 3 * green[0, -1] == 3 * blue[0, -1]


def test_clutter_beside_the_part_stays_above_the_limit_and_below_the_part():
    rng = np.random.default_rng(0)
    frames = [draw_part(rng)[0] for _ in range(4)]
    values = np.zeros((384, 512), np.float32)
    values[5:15, 5:15], values[190:200, 250:260] = 4, 1.4
    regions = find_regions(_part_first(AnomalyMap(values, GEOMETRY, (384, 512)), frames[0], learn_presence(frames)))
    assert [region.box for region in regions] == [(250, 190, 10, 10), (5, 5, 10, 10)] and regions[1].peak > 1


@given(st.floats(1.1, 20))
def test_a_sharpened_map_keeps_its_peak_and_loses_its_halo(peak):
    distance = np.hypot(*np.mgrid[-10:11, -10:11])
    halo = torch.tensor(peak / (1 + distance**2 / 2) * (distance < 4))[None]
    sharp = sharpen(halo, 1)
    assert sharp.max() == pytest.approx(peak) and (sharp > 1).sum() <= 9
    assert torch.equal(sharp[halo < 0.8], halo[halo < 0.8])
    assert sharpen(torch.full((1, 9, 9), peak), 1) == pytest.approx(torch.full((1, 9, 9), peak))  # a wide defect stays
