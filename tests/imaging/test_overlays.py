"""What an operator sees: where the heat is, and in which colour."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from ncedge.demo.drawing import draw_part
from ncedge.formats.products import Geometry
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.overlays import close_up, overlay
from ncedge.locating.presence import learn_presence
from ncedge.models.sharpening import sharpen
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


def test_a_reject_whose_map_stays_under_the_limit_shows_its_highest_spot_in_a_bold_frame():
    values = np.full((384, 512), 0.3, np.float32)
    values[200:204, 300:304] = 0.6
    anomaly = AnomalyMap(values, GEOMETRY, (384, 512))
    picture = overlay(np.full((384, 512), 128, np.uint8), anomaly, [(300, 200, 4, 4)], []).astype(int)
    assert picture[202, 302, 2] > 3 * picture[202, 302, 1] and (picture[:150] == 128).all()
    (frame,) = np.nonzero((picture[202] == (0, 0, 240)).all(1))
    assert len(frame) >= 10 and np.ptp(frame) >= 36 and (picture[202, 295:299] == 128).all()


@pytest.mark.parametrize("corner", [(0, 0), (2000, 1500), (3988, 2988)])
def test_a_close_up_shows_a_small_defect_from_the_frames_own_pixels(corner):
    frame, (x, y) = np.zeros((3000, 4000), np.uint8), corner
    frame[y : y + 12, x : x + 12] = 128
    picture = close_up(frame, (x, y, 12, 12), 400)
    assert picture.shape == (400, 400, 3) and (picture == 128).all(2).sum() > 30 * 30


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
