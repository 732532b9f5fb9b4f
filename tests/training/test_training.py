"""Training, updating and calibrating, as commands."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from ncedge import Inspector
from ncedge.datasets.folders import images_in
from ncedge.datasets.layouts import find_good_images
from ncedge.demo.drawing import draw_part
from ncedge.export.exporter import export
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.training import encoding, selection
from ncedge.training.commands import new_model, train, update
from ncedge.training.config_files import load_config
from ncedge.training.discovery import Discovery
from ncedge.training.model import TrainedModel
from ncedge.training.recipe import RecipeModel
from tests.drawn import draw_cloth, paint


def predict(model, paths):
    model = TrainedModel.load(model, torch.device("cpu")).recipes[0]
    return model.predict(np.stack([preprocess(read_image(p), model.geometry) for p in paths]), model.state())


def learned(folder):
    return {product.name: product.images for product in read_manifest(folder, ModelManifest).products}


def test_a_seed_reproduces_the_model_and_each_image_is_encoded_once(model, plate, tiny_yaml, tmp_path, monkeypatch):
    encoded, embed = [], RecipeModel.embed
    monkeypatch.setattr(RecipeModel, "embed", lambda self, frames: encoded.extend(frames) or embed(self, frames))
    paths, expected = find_good_images([plate]), read_manifest(model, ModelManifest)
    assert train(paths, tmp_path / "same", "default", load_config(file=tiny_yaml))[0] == expected
    assert len(encoded) == len(paths)
    other = train(paths, tmp_path / "other", "default", load_config(file=tiny_yaml, seed=1))[0]
    assert other.parts["state"] != expected.parts["state"]


def test_what_is_kept_stops_growing(plate, tiny_yaml):
    def size(repeats):
        paths = find_good_images([plate]) * repeats
        model, _ = new_model(paths, "default", load_config(file=tiny_yaml, calibration_images=20))
        return sum(tensor.nbytes for tensor in model.recipes[0].products["plate"].tensors.values())

    assert size(3) == size(4)


def test_training_names_what_is_wrong_among_good_images_and_goes_on(ncedge, plate, tiny_yaml, tmp_path):
    good = shutil.copytree(plate / "train/good", tmp_path / "good")
    (good / "empty.png").touch()
    write_image(good / "blank.png", np.zeros((384, 512, 3), np.uint8))
    write_image(good / "blotched.png", paint(cv2.imread(str(good / "001.png")), 120, 150, seed=1))
    draw_cloth(good, 1)
    status, out, err = ncedge("train", good, "-o", tmp_path / "model", "--config", tiny_yaml, "--false-reject", 0.01)
    assert status == 0 and "learned 31 images" in out and "99 images" in out
    for message in (
        "empty.png: the file is empty",
        "blank.png: the frame is blank",
        "0-0.png: it is like no product",
        "blotched.png looks defective",
    ):
        assert message in err


def test_mixed_sizes_and_the_fewest_images_work(ncedge, tiny_yaml, tmp_path):
    rng = np.random.default_rng(0)
    for index, size in enumerate([(333, 201), (31, 33), (640, 481)]):
        write_image(tmp_path / f"good/{index}.png", cv2.resize(draw_part(rng)[0], size))
    assert ncedge("train", tmp_path / "good", "-o", tmp_path / "model", "--config", tiny_yaml)[0] == 0
    assert sum(learned(tmp_path / "model").values()) == 3
    assert (predict(tmp_path / "model", images_in(tmp_path / "good"))["score"] < 1).all()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.slow
def test_products_are_discovered_in_any_order(plate, tiny_yaml, tmp_path, monkeypatch, shuffled):
    monkeypatch.setattr(encoding, "_MAX_POOL", 12)
    plates, cloths = find_good_images([plate]), images_in(draw_cloth(tmp_path / "cloth", 16))
    paths = plates[:15] + cloths + plates[15:]
    if shuffled:
        np.random.default_rng(0).shuffle(paths)
    train(paths, tmp_path / "model", "default", load_config(file=tiny_yaml))
    assert learned(tmp_path / "model") == {"plate": 30, "cloth": 16}


def test_update_adds_a_product_forgets_nothing_reuses_engines_and_rolls_back(
    ncedge, own_model, own_bundle, plate, tmp_path, simulation
):
    tests, cloth = images_in(plate / "test"), images_in(draw_cloth(tmp_path / "unseen", 1, seed=1))[0]
    before, original = predict(own_model, tests)["score"], read_manifest(own_model, ModelManifest)
    with Inspector(own_bundle, "tensorrt") as inspector:
        unknown = inspector.inspect(cloth)
    assert (unknown.verdict, unknown.product) == ("reject", None)
    assert unknown.score > 1 and unknown.reason.startswith("unknown product")

    status, out, _ = ncedge("update", own_model, draw_cloth(tmp_path / "cloth", 20))
    assert status == 0 and "cloth: learned 20 images, as a new product" in out
    assert predict(own_model, tests)["score"] == pytest.approx(before, rel=1e-4)
    assert ncedge("export", own_model, "-o", own_bundle, "--force")[0] == 0
    for backend in ("tensorrt", "openvino"):
        with Inspector(own_bundle, backend) as inspector:
            results = inspector.inspect_batch([cloth, plate / "train/good/001.png"])
        assert [(r.product, r.verdict) for r in results] == [("cloth", "pass"), ("plate", "pass")]
    assert len(simulation.builds) == 1

    assert ncedge("update", own_model, "--rollback")[0] == 0
    assert read_manifest(own_model, ModelManifest).parts["state"] == original.parts["state"]
    assert learned(own_model) == {"plate": 30}


def test_a_false_reject_is_learned_with_a_warning_and_does_not_loosen_the_limit(ncedge, own_model, plate, bad_image):
    other = plate / "test/good/000.png"
    before = predict(own_model, [bad_image, other])["score"]
    status, out, err = ncedge("update", own_model, bad_image)
    assert status == 0 and f"{bad_image} scored" in err and "31 in all" in out
    after = predict(own_model, [bad_image, other])["score"]
    assert before[0] > 1 > after[0] and after[1] == pytest.approx(before[1], rel=0.15)


def test_an_unknown_part_that_joins_a_known_product_is_named(plate, tiny_yaml, tmp_path):
    train(images_in(plate / "train"), tmp_path / "model", "default", load_config(file=tiny_yaml, max_products=1))
    cloths = images_in(draw_cloth(tmp_path / "cloth", 6))
    assert set(update(tmp_path / "model", cloths)[1].suspects) == set(cloths)


@pytest.mark.slow
def test_two_updates_at_once_lose_nothing(own_model, plate, tmp_path):
    folders = (draw_cloth(tmp_path / "cloth", 6), plate / "test/good")
    children = [subprocess.Popen([sys.executable, "-m", "ncedge", "update", own_model, folder]) for folder in folders]
    assert [child.wait() for child in children] == [0, 0]
    assert learned(own_model) == {"plate": 34, "cloth": 6}


def test_a_branch_on_trial_must_clearly_beat_the_others_of_its_encoder():
    deep, mid, cnn = (load_config().branches[name] for name in ("pc", "pc-mid", "pc-cnn"))
    assert selection.passed_trial([deep, mid, cnn], np.array([0.805, 0.8, 0.5])) == [False, True, True]
    assert selection.passed_trial([deep, mid, cnn], np.array([0.82, 0.8, 0.9])) == [True, True, True]
    assert selection.passed_trial([deep, cnn], np.array([0.6, 0.9])) == [True, True]
    assert load_config().descriptor_depths == {"vit": 0.6, "cnn": 0.75}  # so that the encoder can stop there


def test_a_branch_loses_weight_as_it_falls_behind_and_is_dropped_far_behind():
    assert selection.structural_weights(np.ones(4), np.array([0.9, 0.8, 0.7, 0.4])) == pytest.approx([1, 0.7, 0, 0])
    assert selection.structural_weights(np.array([1, 0.8]), np.array([0.5, 0.5])) == pytest.approx([1, 0.8])
    assert selection.structural_weights(np.array([1, 0.4]), np.array([0.5, 0.9])) == pytest.approx([0, 1])


def test_a_logical_branch_counts_as_far_as_it_sees_misassembly():
    weights = selection.logical_weights(np.ones(4), np.array([0.5, 0.6, 0.7, 0.95]))
    assert weights[0] == weights[1] == 0 and 0.5 < weights[2] < 1 < weights[3]


@pytest.mark.slow
def test_a_dropped_branch_and_its_encoder_leave_the_graph(plate, tiny_yaml, tmp_path, monkeypatch, said, bad_image):
    monkeypatch.setattr(selection, "structural_weights", lambda *_: np.array([0, 1, 0]))
    monkeypatch.setattr(selection, "logical_weights", lambda *_: 0)
    config = load_config(file=tiny_yaml, choose_branches=True)
    config = config.model_copy(update={"branches": {k: v for k, v in config.branches.items() if k != "colour"}})
    train(find_good_images([plate])[:12], tmp_path / "model", "default", config)
    assert any(message.startswith("plate: dropping pc (AUROC") for message in said)
    bundle = export(tmp_path / "model", tmp_path / "bundle", "fp32")
    assert b"LayerNormalization" not in bundle.recipes[0].graph("fp32").read_bytes()
    result = Inspector(bundle.folder, "cpu").inspect(bad_image)
    assert list(result.branches) == ["pc-cnn"]
    assert result.score == pytest.approx(predict(tmp_path / "model", [bad_image])["score"][0], rel=1e-3)


@pytest.mark.slow
def test_ignored_areas_and_what_lies_outside_the_region_of_interest_count_nowhere(
    ncedge, plate, tiny_yaml, tmp_path, good_image
):
    mask = np.zeros((384, 512), np.uint8)
    mask[70:160, 190:330] = 255
    write_image(tmp_path / "mask.png", mask)
    options = ("--config", tiny_yaml, "--ignore", tmp_path / "mask.png", "--roi", "40,30,432,324")
    assert ncedge("train", plate, "-o", tmp_path / "model", *options)[0] == 0
    inspector = Inspector(export(tmp_path / "model", tmp_path / "bundle", "fp32").folder, "cpu")

    clean = cv2.imread(str(good_image))
    marked = clean.copy()
    marked[mask > 0] = marked[:30] = marked[:, 472:] = (0, 0, 255)
    assert inspector.inspect(marked).score == inspector.inspect(clean).score < 1
    result = inspector.inspect(paint(marked, 220, 160))
    x, y, width, height = result.regions[0].box
    assert result.verdict == "reject" and 220 < x + width / 2 < 290 and 160 < y + height / 2 < 230
    assert not result.heatmap()[mask > 0].any() and not result.heatmap()[:30].any()


def test_false_rejects_that_form_a_new_product_give_a_result_or_join_their_own(own_model, tmp_path, monkeypatch):
    for index in range(5):
        write_image(tmp_path / f"rejects/{index}.png", paint(draw_part(np.random.default_rng(3))[0], 220, 170))
    rejects, before = images_in(tmp_path / "rejects"), predict(own_model, images_in(tmp_path / "rejects"))
    assert (before["score"] > 1).all() and (before["novelty"] < 1).all()
    start = Discovery.__init__  # as for a product whose own images vary more than `product_distance`
    monkeypatch.setattr(
        Discovery, "__init__", lambda self, *given: (start(self, *given), setattr(self, "reach", 1e-4))[0]
    )
    assert update(shutil.copytree(own_model, tmp_path / "copy"), rejects)[1].new_products == {"rejects": rejects}
    assert update(own_model, rejects, new_products=False)[1].learned == {"plate": 5}


def test_an_update_names_the_images_of_a_new_product_and_can_forbid_one(ncedge, own_model, tmp_path):
    empty = draw_cloth(tmp_path / "fixture", 5)
    status, _, err = ncedge("update", own_model, empty, "--no-new-products")
    assert status == 1 and "would become a new product" in err and learned(own_model) == {"plate": 30}
    status, out, _ = ncedge("update", own_model, empty)
    assert status == 0 and "as a new product" in out
    assert all(str(path) in out and str(path) in err for path in images_in(empty))
