"""The default preset on its real encoders, and on images drawn here."""

import json

import cv2
import numpy as np
import pytest

from ncedge import Inspector
from ncedge.config_files import load_config
from ncedge.demo.drawing import draw_part
from ncedge.export.exporter import export
from ncedge.models.tiling import Tiling
from ncedge.runtime.images import images_in, write_image
from ncedge.training.commands import train
from tests.test_tensorrt import build_real_engine

pytestmark = pytest.mark.usefixtures("real_weights")

EXPECTED = {
    "good": (None, 4, 2),
    "scratch": ("structural", 4, 2),
    "stain": ("structural", 4, 2),
    "missing_screw": ("logical", 3, 2),
    "extra_nut": ("logical", 4, 3),
    "swapped_part": ("logical", 3, 3),
}


def test_the_demo_rejects_each_defect_for_the_right_reason(ncedge, tmp_path):
    status, out, _ = ncedge("demo", tmp_path / "demo")
    assert status == 0 and "p99" in out
    assert (tmp_path / "demo/overview.jpg").exists() and (tmp_path / "demo/report.html").exists()
    false_rejects = 0
    for line in ncedge("run", tmp_path / "demo/bundle", tmp_path / "demo/plate/test", "--json")[1].splitlines():
        result = json.loads(line)
        kind = result["source"].split("/")[-2]
        axis, screws, nuts = EXPECTED[kind]
        assert result["counts"] == {
            "screw": {"observed": screws, "expected": 4},
            "nut": {"observed": nuts, "expected": 2},
        }
        assert len(result["instances"]["screw"]) == screws
        if kind == "good":
            false_rejects += result["verdict"] != "pass"
        else:
            assert (result["verdict"], result["axis"]) == ("reject", axis), result
        assert kind != "missing_screw" or result["reason"] == "screw: 3, expected 4"
    assert false_rejects <= 1

    turned = cv2.rotate(draw_part(np.random.default_rng(1))[0], cv2.ROTATE_180)
    counts = Inspector(tmp_path / "demo/bundle").inspect(np.roll(turned, 25, axis=1)).counts
    assert [count["observed"] for count in counts.values()] == [4, 2]
    for precision in ("fp32", "fp16"):
        build_real_engine(tmp_path / "demo/bundle", precision)


@pytest.mark.parametrize("size", [(4096, 3000), (8000, 2000)])
def test_an_8_pixel_spot_is_found_on_a_seam_and_in_the_last_column(tmp_path, size):
    rng, (width, height) = np.random.default_rng(0), size

    def sheet():
        grain = rng.normal(150, 4, (height // 8, width // 8)).astype(np.uint8)
        return cv2.resize(grain, size, interpolation=cv2.INTER_CUBIC)

    for index in range(4):
        write_image(tmp_path / f"good/{index}.bmp", sheet())
    (tmp_path / "c.yaml").write_text("branches: {pc: {depths: [0.25], rows: 256}, pc-cnn: null, set-cnn: null}")
    config = load_config(file=tmp_path / "c.yaml", smallest_defect=8, choose_branches=False)
    geometry = train(images_in(tmp_path / "good"), tmp_path / "model", "default", config)[0].geometry
    inspector = Inspector(export(tmp_path / "model", tmp_path / "bundle", "fp32").folder)

    tiling = Tiling(geometry, geometry.patch)
    seam = [
        round(spans[0][2] * geometry.patch * size[axis] / geometry.size[axis]) - 4
        for axis, spans in enumerate((tiling.columns, tiling.rows))
    ]
    assert inspector.inspect(sheet()).verdict == "pass"
    for x, y in (seam, (width - 8, height // 2)):
        spotted = sheet()
        spotted[y : y + 8, x : x + 8] = 40
        result = inspector.inspect(spotted)
        left, top, w, h = result.regions[0].box
        assert result.verdict == "reject" and left <= x + 4 <= left + w and top <= y + 4 <= top + h and max(w, h) < 150
