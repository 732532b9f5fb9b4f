"""A model and a bundle of format 3 keep their scores, their approved limit and their knowledge of what they learned.

The folder `approved` was made from the demo's plates at a quarter of their size. Never write it again.
"""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from ncedge import Inspector, Model
from ncedge.formats.storage import digest
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.learned import learned_among
from tests.formats.test_storage import rewrite

STORED, IMAGES = Path(__file__).parent / "approved", Path(__file__).parent / "format-2/images"


def assert_as_stored(folder):
    (product,) = (bundle := Bundle.open(folder)).manifest.products
    assert (product.limit_factor, product.limit_origin) == (0.9, "set by hand")
    assert learned_among(bundle, [STORED / "learned.png", IMAGES / "stain.png"]) == {STORED / "learned.png"}
    with Inspector(folder, "cpu") as inspector:
        for name, score in json.loads((STORED / "scores.json").read_text()).items():
            assert inspector.inspect(IMAGES / name).score == pytest.approx(score, rel=1e-3)


def test_the_bundle_opens_whole():
    assert_as_stored(STORED / "bundle")


@pytest.mark.slow
def test_the_model_exports_over_it_and_updates(tmp_path):
    own = shutil.copytree(STORED, tmp_path / "own")
    assert_as_stored(Model(own / "model").export(own / "bundle", target="onnx", precision="fp32", force=True))
    assert Model(own / "model").update(IMAGES / "good.png", keep_suspects=True).learned == {"plate": 1}


def test_a_limit_that_format_2_kept_only_in_its_state_is_known(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-2/bundle", tmp_path / "bundle")
    state = Bundle.open(folder).families[0].state()
    state["calibration.limit"] = 0.8 * state["product.trained_limit"]
    save_file(state, path := next(folder.glob("state-*")))
    rewrite(folder, lambda stored: stored["parts"]["state"].update(sha256=digest(path)))
    assert Bundle.open(folder).manifest.products[0].limit_factor == pytest.approx(0.8)
