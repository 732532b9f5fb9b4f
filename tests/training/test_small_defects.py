"""`--smallest-defect`: tiny random encoders on the largest frames, and the real ones on a smaller frame."""

import cv2
import numpy as np
import pytest

from ncedge import Inspector
from ncedge.datasets.folders import images_in
from ncedge.errors import NcedgeError
from ncedge.export import probes
from ncedge.export.exporter import export
from ncedge.imaging.decoding import write_image
from ncedge.models.tiling import Tiling
from ncedge.settings.loading import load_config
from ncedge.training import sorting
from ncedge.training.run import Job, train
from ncedge.training.survey import Survey


@pytest.fixture(autouse=True)
def few_images_and_probes(monkeypatch):
    monkeypatch.setattr(sorting, "MIN_PARTS", 4)
    monkeypatch.setattr(probes, "_PAIRS", 1)


def find_spots(folder, size, config, widest=150):
    """Train on plain sheets, and expect an 8-pixel spot to be found where tiles meet and in the last column."""
    rng, (width, height) = np.random.default_rng(0), size

    def sheet():
        grain = rng.normal(150, 4, (height // 8, width // 8)).astype(np.uint8)
        return cv2.resize(grain, size, interpolation=cv2.INTER_CUBIC)

    for index in range(4):
        write_image(folder / f"good/{index}.bmp", sheet())
    train(Job(images_in(folder / "good")), folder / "model", "default", config)
    bundle = export(folder / "model", folder / "bundle", "fp32")
    inspector, geometry = Inspector(bundle.folder), bundle.families[0].info.geometry
    assert "pc-fine" in [branch.name for branch in bundle.families[0].info.branches]

    tiling = Tiling(geometry, geometry.patch)
    assert len(tiling.columns) > 1 < len(tiling.rows)
    seam = [
        round(spans[0][2] * geometry.patch * size[axis] / geometry.size[axis]) - 4
        for axis, spans in enumerate((tiling.columns, tiling.rows))
    ]
    cell = geometry.patch * width / geometry.size[0]  # in source pixels
    assert inspector.inspect(sheet()).verdict == "pass"
    for x, y in (seam, (width - 8, height // 2)):
        spotted = sheet()
        spotted[y : y + 8, x : x + 8] = 40
        result = inspector.inspect(spotted)
        assert result.verdict == "reject", result
        left, top, w, h = result.regions[0].box
        assert left <= x + 4 <= left + w and top <= y + 4 <= top + h and max(w, h) < widest
        heat = result.heatmap()
        assert np.unravel_index(heat.argmax(), heat.shape) == pytest.approx((y + 4, x + 4), abs=cell)


@pytest.mark.parametrize("size", [(4096, 3000), (8000, 2000)])
@pytest.mark.slow
def test_a_spot_is_found_in_the_largest_frames(tmp_path, tiny_yaml, size):
    find_spots(tmp_path, size, load_config(file=tiny_yaml, patches=400, smallest_defect=8))


@pytest.mark.parametrize(("size", "grows"), [((2448, 2048), False), ((8000, 6000), True)])
def test_a_large_frame_is_shrunk_only_so_far_and_the_user_is_told_what_is_seen(size, grows, tmp_path, said):
    write_image(tmp_path / "large.jpg", cv2.resize(np.random.default_rng(0).integers(0, 255, (60, 80), np.uint8), size))
    geometry = Survey([tmp_path / "large.jpg"]).geometry(load_config(), 14)
    assert size[0] / geometry.size[0] <= 5 and (np.prod(geometry.grid) > 500) == grows and geometry.zoom == 2
    assert f"Defects under about {4 * max(np.divide(size, geometry.size)):.0f} pixels may go unseen" in said[-1]


def test_a_fixed_size_does_not_silently_override_the_smallest_defect(good_image):
    with pytest.raises(NcedgeError, match="fixed input size"):
        Survey([good_image]).geometry(load_config("nc-tfad", smallest_defect=8), 8)


@pytest.mark.slow
def test_the_default_preset_finds_a_spot(tmp_path, real_weights):
    # ResNet-18 sees the spot from two patches away, so the region spans five patches of 28 pixels and a fringe.
    find_spots(tmp_path, (1000, 900), load_config(smallest_defect=8), widest=6 * 28)
