"""Training, updating and calibrating, as commands."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from ncedge import Inspector, NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.datasets.layouts import find_good_images
from ncedge.demo.drawing import draw_part
from ncedge.export.exporter import export
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.runtime.bundle import Bundle
from ncedge.settings.config import Config
from ncedge.settings.loading import load_config
from ncedge.training import encoding
from ncedge.training.family import LearnedFamily
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, learn, train, update
from tests.drawn import blotched, draw_cloth, draw_plates, paint, tinted


def predict(model, paths):
    model = TrainedModel.load(model, torch.device("cpu")).families[0]
    return model.predict(np.stack([preprocess(read_image(p), model.geometry) for p in paths]), model.state())


def learned(folder):
    return {product.name: product.images for product in read_manifest(folder, ModelManifest).products}


def test_a_seed_reproduces_the_model_and_each_image_is_encoded_once(model, plate, tiny_yaml, tmp_path, monkeypatch):
    encoded, embed = [], LearnedFamily.embed
    monkeypatch.setattr(LearnedFamily, "embed", lambda self, frames: encoded.extend(frames) or embed(self, frames))
    job, expected = Job(find_good_images([plate])), read_manifest(model, ModelManifest)
    train(job, tmp_path / "same", "default", load_config(file=tiny_yaml))
    assert read_manifest(tmp_path / "same", ModelManifest) == expected
    assert 30 <= len(encoded) <= 30 + 3 * 3  # three frames measure the usual level, at most three times
    train(job, tmp_path / "other", "default", load_config(file=tiny_yaml, seed=1))
    assert read_manifest(tmp_path / "other", ModelManifest).parts["state"] != expected.parts["state"]


def test_what_is_kept_grows_only_by_a_fingerprint_for_each_image(tiny_yaml, tmp_path):
    settings = load_config(file=tiny_yaml, calibration_images=20).model_dump()
    settings["branches"]["set-cnn"]["rows"] = 16
    model, sizes = TrainedModel.blank("default", Config.model_validate(settings), torch.device("cpu")), []
    for seed, count in enumerate((64, 10)):
        learn(model, Job(images_in(draw_plates(tmp_path / str(seed), count, seed)), keep_suspects=True))
        (product,) = model.families[0].products.values()
        sizes.append(sum(tensor.nbytes for tensor in product.tensors().values()))
    assert sizes[1] - sizes[0] == 10 * 1024


def test_training_names_what_is_wrong_among_good_images_and_goes_on(ncedge, plate, tiny_yaml, tmp_path):
    good = shutil.copytree(plate / "train/good", tmp_path / "good")
    (good / "empty.png").touch()
    write_image(good / "blank.png", np.zeros((384, 512, 3), np.uint8))
    write_image(good / "blotched.png", paint(draw_part(np.random.default_rng(1))[0], 120, 150, seed=1))
    draw_cloth(good, 1)
    status, out, err = ncedge("train", good, "-o", tmp_path / "model", "--config", tiny_yaml, "--false-reject", 0.01)
    assert status == 0 and "learned 30 images" in out and "Expect about 3.2%" in out and "99 images" in out
    assert "AUROC" not in out + err
    for message in (
        "empty.png: the file is empty",
        "blank.png: the frame is blank",
        "0-0.png: it is like no product",
        "blotched.png: it looks defective",
    ):
        assert message in err


def test_mixed_sizes_and_the_fewest_images_work(ncedge, tiny_yaml, tmp_path):
    rng = np.random.default_rng(0)
    for index, size in enumerate([(333, 201), (31, 33), (640, 481), *[(512, 384)] * 7]):
        write_image(tmp_path / f"good/{index}.png", cv2.resize(draw_part(rng)[0], size))
    assert (
        ncedge("train", tmp_path / "good", "-o", tmp_path / "model", "--config", tiny_yaml, "--keep-suspects")[0] == 0
    )
    assert sum(learned(tmp_path / "model").values()) == 10
    assert (predict(tmp_path / "model", images_in(tmp_path / "good"))["score"] < 1).all()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.slow
def test_products_are_discovered_in_any_order(plate, tiny_yaml, tmp_path, monkeypatch, shuffled):
    monkeypatch.setattr(encoding, "_POOL_PATCHES", 1200)
    plates, cloths = find_good_images([plate]), images_in(draw_cloth(tmp_path / "cloth", 16))
    paths = plates[:15] + cloths + plates[15:]
    if shuffled:
        np.random.default_rng(0).shuffle(paths)
    train(Job(paths), tmp_path / "model", "default", load_config(file=tiny_yaml))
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

    status, out, _ = ncedge("update", own_model, draw_cloth(tmp_path / "cloth", 20), "--new-products")
    assert status == 0 and "cloth: learned 20 images, as a new product" in out
    assert predict(own_model, tests)["score"] == pytest.approx(before, rel=1e-4)
    assert ncedge("export", own_model, "-o", own_bundle, "--force")[0] == 0
    for backend in ("tensorrt", "openvino"):
        with Inspector(own_bundle, backend) as inspector:
            results = inspector.inspect_batch([cloth, plate / "train/good/001.png"])
        assert [(r.product, r.verdict) for r in results] == [("cloth", "pass"), ("plate", "pass")]
    assert len(simulation.builds) == len({each.graph_key for each in Bundle.open(own_bundle).manifest.families})

    assert ncedge("update", own_model, "--rollback")[0] == 0
    assert read_manifest(own_model, ModelManifest).parts["state"] == original.parts["state"]
    assert learned(own_model) == {"plate": 30}


def test_picked_false_rejects_do_not_loosen_the_limit_and_a_fair_sample_counts_whole(own_model, plate, tmp_path):
    def limit_rests_on():
        return read_manifest(own_model, ModelManifest).products[0].calibration_images

    other, picked = plate / "test/good/000.png", images_in(draw_plates(tmp_path / "picked", 4, 1, blotched))
    before = predict(own_model, [other])["score"]
    assert update(Job(picked[:3], keep_suspects=True), own_model).suspects == picked[:3] and limit_rests_on() == 30
    after = predict(own_model, [other, *picked[:3]])["score"]
    assert (after <= 1).all() and after[0] == pytest.approx(before[0], rel=0.15)

    shift = images_in(draw_plates(tmp_path / "shift", 39, 2))
    report = update(Job([*shift, picked[3]], keep_suspects=True), own_model)
    assert report.suspects and limit_rests_on() == 70 - max(0, len(report.suspects) - 2)


def test_more_products_than_allowed_stop_training(ncedge, plate, tiny_yaml, tmp_path):
    job = Job([*images_in(plate / "train")[:10], *images_in(draw_cloth(tmp_path / "cloth", 10))])
    with pytest.raises(NcedgeError, match="plate, cloth are more products than `max_products` allows"):
        train(job, tmp_path / "model", "default", load_config(file=tiny_yaml, max_products=1))


@pytest.mark.slow
def test_two_updates_at_once_lose_nothing(own_model, plate, tmp_path):
    folders = (draw_cloth(tmp_path / "cloth", 10), plate / "test/good")
    children = [
        subprocess.Popen(
            [sys.executable, "-m", "ncedge", "update", own_model, folder, "--new-products", "--keep-suspects"]
        )
        for folder in folders
    ]
    assert [child.wait() for child in children] == [0, 0]
    assert learned(own_model) == {"plate": 34, "cloth": 10}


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


@pytest.mark.parametrize("asked", [False, True])
def test_a_lookalike_becomes_a_product_only_when_asked(model, tmp_path, asked):
    loaded, brass = (
        TrainedModel.load(model, torch.device("cpu")),
        images_in(draw_plates(tmp_path / "brass", 10, 1, tinted)),
    )
    wide = {"unknown_distance": 2}  # as far as can be, since random encoders see only colour
    loaded.families[0].config = loaded.config.model_copy(update=wide)
    assert learn(loaded, Job(brass, new_products=asked))[0].learned == {"brass" if asked else "plate": 10}
    assert [list(family.products) for family in loaded.families] == [["plate", "brass"][: 1 + asked]]


def test_an_update_makes_a_new_product_only_when_asked_and_names_its_images(ncedge, own_model, tmp_path):
    cloth = draw_cloth(tmp_path / "cloth", 10)
    for options in ((), ("--no-new-products",)):
        status, _, err = ncedge("update", own_model, cloth, *options)
        assert status == 1 and "add --new-products" in err and learned(own_model) == {"plate": 30}
    status, out, _ = ncedge("update", own_model, cloth, "--new-products")
    assert status == 0 and "as a new product" in out
    assert all(str(path) in out and str(path) in err for path in images_in(cloth))
