"""The default preset on its real encoders, and on images drawn here."""

import json

import cv2
import numpy as np
import pytest

from ncedge import Inspector
from ncedge.demo.drawing import draw_part
from tests.kernel_plan import build_real_engine

pytestmark = pytest.mark.usefixtures("real_weights")

EXPECTED = {
    "good": (None, 4, 2),
    "scratch": ("structural", 4, 2),
    "stain": ("structural", 4, 2),
    "missing_screw": ("logical", 3, 2),
    "extra_nut": ("logical", 4, 3),
    "swapped_part": ("logical", 3, 3),
}


@pytest.mark.slow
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
        if kind == "stain":  # about 30 pixels wide
            assert max(result["regions"][0]["box"][2:]) < 60
    assert false_rejects <= 1

    turned = cv2.rotate(draw_part(np.random.default_rng(1))[0], cv2.ROTATE_180)
    counts = Inspector(tmp_path / "demo/bundle").inspect(np.roll(turned, 25, axis=1)).counts
    assert [count["observed"] for count in counts.values()] == [4, 2]
    build_real_engine(tmp_path / "demo/bundle", "fp16")  # which a station tries first
