"""The shipped presets on their real encoders. These fail when detection gets worse."""

import cv2
import numpy as np
import pytest
import torch

from ncedge.datasets.folders import images_in
from ncedge.demo.drawing import DEFECTS, draw_part
from ncedge.imaging.preprocessing import preprocess
from ncedge.settings.loading import load_config
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, learn
from ncedge.training.screening import LooksDefective
from tests.drawn import draw_plates, tinted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_weights")]


@pytest.fixture(scope="module", params=["default", "fast"])
def trained(request, tmp_path_factory):
    """Forty plates, of which two are brass. Returns the report, a function that judges pictures, and the model."""
    folder = draw_plates(draw_plates(tmp_path_factory.mktemp("plate"), 38, 0), 2, 1, tinted)
    model = TrainedModel.blank(request.param, load_config(request.param), torch.device("cpu"))
    report, (family,) = learn(model, Job(images_in(folder)))[0], model.families

    def judge(count, change=lambda pixels: pixels, defect=None):
        rng = np.random.default_rng(9)
        pictures = (change(draw_part(rng, defect)[0]) for _ in range(count))
        return family.predict(np.stack([preprocess(each, family.geometry) for each in pictures]), family.state())

    return report, judge, model


def test_good_parts_pass_and_the_rare_variant_is_learned(trained):
    report, judge, _ = trained
    assert not report.set_aside and not report.strays
    assert (judge(15)["score"] > 1).sum() <= 2
    unlearned = judge(2, lambda pixels: tinted(pixels)[..., ::-1].copy())["score"]
    learned = judge(5, tinted)["score"]  # from two examples
    assert np.median(learned) < 1.6 and learned.max() < unlearned.min() / 2


@pytest.mark.parametrize("gains", [(0.85, 0.85, 0.85), (1.15, 1.15, 1.15), (0.95, 1, 1.05), (1.05, 1, 0.95)])
def test_parts_pass_in_a_light_that_has_drifted(trained, gains):
    found = trained[1](4, lambda pixels: cv2.multiply(pixels, (*gains, 0)))
    assert (found["score"] > 1).sum() <= 1 and (found["novelty"] < 1).all()


def test_a_blurred_part_is_still_its_product(trained):
    assert (trained[1](2, lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 2))["novelty"] < 1).all()


@pytest.mark.parametrize("defect", DEFECTS)
def test_structural_and_logical_defects_are_rejected(trained, defect):
    assert (trained[1](3, defect=defect)["score"] > 1).all()


def test_a_mirrored_part_is_rejected(trained):
    assert (trained[1](4, lambda pixels: pixels[:, ::-1].copy())["score"] > 1).all()


def test_a_small_spot_and_a_wrong_colour_are_rejected(trained):
    for change in (
        lambda pixels: cv2.circle(pixels, (256, 200), 4, (60, 60, 60), -1),
        lambda pixels: tinted(pixels)[..., ::-1].copy(),
    ):
        assert (trained[1](3, change)["score"] > 1).all()


def test_an_update_stops_at_a_stain_but_learns_a_new_colour_and_not_its_defects(trained, tmp_path):
    def green(pixels, _=0):
        return tinted(pixels)[..., [0, 2, 1]].copy()

    _, judge, model = trained
    with pytest.raises(LooksDefective):
        learn(model, Job(images_in(draw_plates(tmp_path / "stained", 2, 2, defect="stain")), new_products=False))
    assert (judge(3, green)["score"] > 1).all()
    report, _ = learn(model, Job(images_in(draw_plates(tmp_path / "green", 10, 3, green)), new_products=False))
    assert sum(report.learned.values()) == 10 and (judge(6, green)["score"] > 1).sum() <= 1
    assert (judge(3, green, "stain")["score"] > 1).all()
