"""A frame of another bit depth or colour mode gives the same input, or an error that names the difference."""

import cv2
import numpy as np
import pytest
import torch

from ncedge import Inspector
from ncedge.datasets.folders import images_in
from ncedge.export.exporter import export
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import write_image
from ncedge.imaging.pixel_formats import admitting, mismatch
from ncedge.imaging.preprocessing import preprocess
from ncedge.settings.loading import load_config
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, learn, update
from ncedge.training.survey import Survey
from tests.drawn import draw_cloth, draw_part

PART = draw_part()
GREY = cv2.cvtColor(PART, cv2.COLOR_BGR2GRAY)
DEPTHS = [8, 10, 12, 14, 16]


def at(bits, pixels=PART):
    return pixels if bits == 8 else np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


@pytest.fixture
def trained(tmp_path):
    def geometry(*images, **options):
        for index, pixels in enumerate(images):
            write_image(tmp_path / f"{index}.png", pixels)
        return Survey([tmp_path / f"{n}.png" for n in range(len(images))]).geometry(load_config(**options), 14)

    return geometry


@pytest.mark.parametrize("learned", DEPTHS)
@pytest.mark.parametrize("given", DEPTHS)
def test_another_depth_gives_the_same_input_or_is_named(trained, learned, given):
    geometry = trained(at(learned))
    problem = mismatch(at(given), geometry)
    if given in (8, learned) or (learned, given) == (8, 16):
        assert problem is None and np.array_equal(preprocess(at(given), geometry), preprocess(PART, geometry))
    elif given == learned - 2:  # nothing tells this from a quarter of the light, and it is judged as that is
        assert problem is None
        assert np.abs(preprocess(at(given), geometry) - preprocess(PART, geometry) / 4).max() < 2
    else:
        assert f"{given} " in problem and f"bit depth of {learned}" in problem


def test_a_stated_depth_lets_deep_frames_follow_shallow_training(trained):
    geometry = trained(PART, bit_depth=12)
    assert mismatch(at(12), geometry) is None
    assert np.array_equal(preprocess(at(12), geometry), preprocess(PART, geometry))
    assert "16 bits" in mismatch(at(12) << 4, geometry)


@pytest.mark.parametrize("bits", DEPTHS)
def test_dark_frames_and_glints_are_not_mistaken(trained, bits):
    assert mismatch(at(bits, PART // 8), trained(at(bits))) is None
    dim = at(bits, PART // 40)
    assert mismatch(dim, trained(dim, bit_depth=bits)) is None
    glint = at(bits, PART // 5)
    geometry, glint[40:44, 60:64] = trained(glint), 2**bits - 1
    assert mismatch(glint, geometry) is None


@pytest.mark.parametrize("bits", [8, 12])
def test_another_colour_mode_is_named(trained, bits):
    greys = [at(bits, GREY), *(np.dstack([at(bits, GREY)] * channels) for channels in (3, 4))]
    colour, grey = trained(at(bits)), trained(greys[0])
    for frame in greys:
        assert "the frame is grey" in mismatch(frame, colour) and mismatch(frame, grey) is None
    assert "the frame is in colour" in mismatch(at(bits), grey)


def test_grey_parts_and_small_stains_are_judged(trained):
    noise = np.random.default_rng(0).integers(0, 3, PART.shape, np.uint8)
    grey_part, stained = GREY[..., None] + noise, np.dstack([GREY] * 3)
    stained[50:60, 50:60] = (0, 0, 255)
    for geometry in (trained(PART), trained(GREY)):
        assert mismatch(grey_part, geometry) is None and mismatch(stained, geometry) is None


def test_a_model_that_learned_both_modes_takes_both(trained):
    assert admitting(trained(PART), draw_part(1)) == trained(PART)
    for geometry in (trained(PART, GREY), admitting(trained(PART), GREY), admitting(trained(GREY), PART)):
        assert mismatch(GREY, geometry) is None and mismatch(PART, geometry) is None


def test_a_bundle_names_the_difference_and_passes_no_bad_part(inspector, good_image, bad_image):
    good, bad = (cv2.imread(str(path)) for path in (good_image, bad_image))
    assert inspector.inspect(at(16, good)).score == inspector.inspect(good).score
    assert inspector.inspect(bad // 4).verdict == "reject"
    for frame, word in ((at(12, bad), "bit depth of 8"), (at(10, good), "10 of its 16"), (bad[..., 1], "is grey")):
        result = inspector.inspect(frame)
        assert result.verdict == "error" and word in result.reason


def test_the_depth_rests_on_every_training_image_and_is_told(tmp_path, said):
    for index in range(70):
        write_image(tmp_path / f"{index:02}.png", at(12 if index == 69 else 10))
    assert Survey(images_in(tmp_path)).geometry(load_config(), 14).bit_depth == 12
    assert "The 16-bit images use 12 bits" in said[-1]


def grey_copies(paths, folder, size):
    for path in paths:
        write_image(folder / path.name, cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), size))
    return images_in(folder)


def test_an_update_with_grey_images_lets_grey_frames_in(own_model, plate, tmp_path):
    grey = grey_copies(images_in(plate / "test/good"), tmp_path / "grey", (512, 384))
    update(Job(grey, keep_suspects=True), own_model)
    manifest = read_manifest(own_model, ModelManifest)
    assert any(mismatch(GREY, family.geometry) is None for family in manifest.families)


@pytest.mark.slow
def test_a_grey_product_leaves_a_colour_one_guarded(plate, tiny_yaml, good_image, tmp_path):
    cloth = grey_copies(images_in(draw_cloth(tmp_path / "red", 10)), tmp_path / "cloth", (512, 128))
    settings = load_config(
        file=tiny_yaml, product_distance=1e-6, unknown_distance=1e-6, int8=False
    )  # random encoders see little difference
    model, other = (TrainedModel.blank("default", settings, torch.device("cpu")) for _ in range(2))
    learn(model, Job(images_in(plate / "train")[:10])), learn(other, Job(cloth))
    model.families += other.families
    manifest = model.save(tmp_path / "model")
    assert [family.geometry.pixel_format.colour for family in manifest.families] == ["colour", "grey"]
    with Inspector(export(tmp_path / "model", tmp_path / "bundle", "fp32").folder, "cpu") as inspector:
        assert [inspector.inspect(path).verdict for path in (good_image, cloth[0])] == ["pass", "pass"]
        result = inspector.inspect(cv2.imread(str(good_image), cv2.IMREAD_GRAYSCALE))
    assert result.verdict == "error" and "the frame is grey" in result.reason
