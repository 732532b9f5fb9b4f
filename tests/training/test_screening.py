"""Defects, variants, copies and strangers among the images that are given as good."""

import shutil

import cv2
import numpy as np
import pytest
import torch

import ncedge as package
from ncedge.datasets.folders import images_in
from ncedge.formats.model import ModelManifest
from ncedge.formats.products import Presence
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.runtime.oddness import Oddness, is_group
from ncedge.settings.loading import load_config
from ncedge.training import sorting
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, learn
from ncedge.training.screening import LooksDefective
from tests.drawn import blotched, draw_cloth, draw_plates, tinted
from tests.training.test_training import learned, predict


@pytest.fixture
def good(plate, tmp_path):
    return shutil.copytree(plate / "train/good", tmp_path / "good")


def test_only_a_spot_on_the_part_is_a_defect():
    frame, presence = np.zeros((96, 96, 3), np.uint8), Presence(background=(0, 0, 0), contrast=50, least_share=0.2)
    frame[24:72, 24:72] = 200

    def is_spot(where):
        anomaly = np.full((96, 96), 0.4, np.float32)
        anomaly[where] = 2
        return Oddness.of(2, anomaly, frame, presence).is_spot(0.4)

    assert is_spot(np.s_[40:50, 40:50])
    assert not is_spot(np.s_[24:72, 24:72]) and not is_spot(np.s_[:8, :8])
    assert is_group([2] * 8, 32) and not is_group([2] * 2, 32) and not is_group([1.25] * 8, 32)


def test_loose_defects_are_named_shown_and_kept_out(good, tiny_yaml, tmp_path):
    draw_plates(good, 2, 1, blotched)
    draw_plates(good, 1, 4, lambda pixels, _: cv2.rectangle(pixels, (0, 0), (14, 10), (255, 0, 255), -1))  # clutter
    loose, model = sorted(good.glob("1-*")), package.train(good, tmp_path / "model", config=tiny_yaml)
    assert sorted(model.report.set_aside) == loose and sum(model.products.values()) == 31
    assert read_image(model.report.contact_sheet).shape[1] == 800
    assert (predict(model.folder, loose)["score"] > 1).all()

    report = model.update(loose, keep_suspects=True)
    assert sorted(report.suspects) == loose and not report.set_aside and not report.contact_sheet
    assert "set-aside" not in read_manifest(model.folder, ModelManifest).parts
    assert (predict(model.folder, loose)["score"] <= 1).all()


@pytest.mark.parametrize("subfolder", [".", "不良品"])
def test_a_second_group_that_looks_like_damage_stops_training_and_is_shown(
    ncedge, good, tiny_yaml, tmp_path, subfolder
):
    draw_plates(good / subfolder, 10, 1, blotched)
    train = "train", good, "-o", tmp_path / "model", "--config", tiny_yaml
    status, _, err = ncedge(*train)
    assert status == 1 and "of 40 images look defective" in err and "1-0.png" in err and "--keep-suspects" in err
    assert read_image(tmp_path / "model-suspects.jpg").shape[1] == 1600 and not (tmp_path / "model").exists()
    assert subfolder != "." or (ncedge(*train, "--keep-suspects")[0], sum(learned(tmp_path / "model").values())) == (
        0,
        40,
    )


def test_an_update_stops_at_a_local_defect_and_shows_it(ncedge, own_model, tmp_path):
    more, before = (
        draw_plates(draw_plates(tmp_path / "more", 3, 2), 3, 3, blotched),
        (own_model / "manifest.json").read_text(),
    )
    status, _, err = ncedge("update", own_model, more)
    assert status == 1 and all(f"3-{index}.png looks defective" in err for index in range(3))
    assert (tmp_path / "model-suspects.jpg").exists() and (own_model / "manifest.json").read_text() == before


def test_gross_defects_do_not_pass_for_a_new_product_but_a_lookalike_does(tiny_yaml, good, tmp_path):
    def products(folder):
        model = TrainedModel.blank("default", load_config(file=tiny_yaml, unknown_distance=0.9), torch.device("cpu"))
        return learn(model, Job([*images_in(good), *images_in(folder)]))[0].learned

    assert products(draw_plates(tmp_path / "brass", 10, 1, tinted))["brass"] == 10
    with pytest.MonkeyPatch.context() as patch, pytest.raises(LooksDefective, match="10 of 40 images"):
        patch.setattr(sorting, "_linked", lambda images, _: [images[:30], images[30:]])
        products(draw_plates(tmp_path / "bad", 10, 1, blotched))


@pytest.mark.parametrize("count", [5, 12])
def test_empty_trays_do_not_become_a_product(ncedge, own_model, tmp_path, count):
    for index in range(count):
        tray = np.random.default_rng(index).normal((48, 52, 46), 12, (96, 128, 3))
        write_image(tmp_path / f"trays/{index}.png", cv2.resize(tray.clip(0, 255).astype(np.uint8), (512, 384)))
    status, _, err = ncedge("update", own_model, tmp_path / "trays")
    assert status == 1 and "nothing was" in err and learned(own_model) == {"plate": 30}


def test_too_few_parts_are_refused_and_near_copies_count_once(ncedge, plate, tiny_yaml, tmp_path):
    rng, parts = np.random.default_rng(0), images_in(plate / "train")[:3]
    for index in range(30):
        noisy = read_image(parts[index % 2]) + rng.normal(0, 2, (384, 512, 3))
        write_image(
            tmp_path / f"video/{index}.{['png', 'jpg', 'png'][index % 3]}", noisy.round().clip(0, 255).astype(np.uint8)
        )
    for images, told in ((parts, "has 3 usable images"), ([tmp_path / "video"], "which leaves 2")):
        status, _, err = ncedge("train", *images, "-o", tmp_path / "model", "--config", tiny_yaml)
        assert status == 1 and told in err and "at least 10 different good parts" in err


def test_the_same_update_twice_changes_nothing(ncedge, own_model, plate):
    status, _, err = ncedge("update", own_model, plate / "train")
    assert status == 1 and "nothing was learned" in err and learned(own_model) == {"plate": 30}


def test_folders_of_other_days_cameras_and_products_are_learned(tiny_yaml, tmp_path):
    def softer(pixels, _):
        return cv2.GaussianBlur(cv2.convertScaleAbs(pixels, alpha=0.85), (0, 0), 1)

    draw_plates(tmp_path / "parts/monday", 10, 1), draw_plates(tmp_path / "parts/tuesday", 10, 2)
    draw_plates(tmp_path / "parts/camera 2", 10, 3, softer), draw_cloth(tmp_path / "parts/cloth", 10)
    model = package.train(tmp_path / "parts", tmp_path / "model", config=tiny_yaml)
    assert sorted(model.products.values()) == [10, 30]
