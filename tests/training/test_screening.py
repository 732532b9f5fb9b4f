"""Defects among the good images: lying loose, or in a folder of their own."""

import shutil

import cv2
import numpy as np
import pytest
import torch
import yaml

import ncedge as package
from ncedge.datasets.folders import images_in
from ncedge.demo.drawing import draw_part
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.models.encoders import unit
from ncedge.training import stream
from ncedge.training.odd_folders import damaged_forms
from tests.drawn import draw_cloth, paint
from tests.tensors import randn
from tests.training.test_training import predict


@pytest.fixture(scope="module")
def screening_yaml(tiny_yaml):
    path = tiny_yaml.with_name("screening.yaml")
    path.write_text(yaml.safe_dump(yaml.safe_load(tiny_yaml.read_text()) | {"set_aside": True}, sort_keys=False))
    return path


def draw(folder, count, seed, change=lambda pixels, index: pixels):
    rng = np.random.default_rng(seed)
    for index in range(count):
        write_image(folder / f"{seed}-{index}.png", change(draw_part(rng)[0], index))
    return folder


def blotched(pixels, index):
    return paint(pixels, 110 + 25 * index, 150, index)


@pytest.mark.slow
def test_loose_defects_are_named_shown_and_kept_out(ncedge, plate, screening_yaml, tmp_path):
    good = draw(shutil.copytree(plate / "train/good", tmp_path / "good"), 2, 1, blotched)
    draw(good, 1, 4, lambda pixels, _: cv2.rectangle(pixels, (0, 0), (14, 10), (255, 0, 255), -1))  # clutter
    loose, model = sorted(good.glob("1-*")), package.train(good, tmp_path / "model", config=screening_yaml)
    assert sorted(model.report.set_aside) == loose and model.products == {model.report.learned.popitem()[0]: 31}
    assert read_image(model.report.contact_sheet).shape[1] == 800
    assert (predict(model.folder, loose)["score"] > 1).all()

    more = draw(draw(tmp_path / "more", 9, 2), 1, 3, blotched)
    status, out, err = ncedge("update", model.folder, more)
    assert status == 0 and "learned 9 images, 40 in all" in out and "set-aside" in out
    assert "3-0.png: it looks defective" in err and predict(model.folder, [more / "3-0.png"])["score"] > 1
    assert not model.report.contact_sheet.exists()

    model.rollback()
    report = model.update(more, keep_suspects=True)
    assert not report.set_aside and not report.contact_sheet and more / "3-0.png" in report.suspects
    assert "set-aside" not in read_manifest(model.folder, ModelManifest).parts

    assert not model.update(loose).set_aside  # picked images, as false rejects are
    assert (predict(model.folder, loose)["score"] <= 1).all()


def test_a_defect_too_faint_to_be_left_out_does_not_vouch_for_its_like(plate, screening_yaml, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "defective", lambda raw, _: np.zeros(len(raw), bool))
    good = draw(shutil.copytree(plate / "train/good", tmp_path / "good"), 1, 1, blotched)
    for keep in (False, True):
        model = package.train(good, tmp_path / str(keep), config=screening_yaml, keep_suspects=keep)
        assert sum(model.products.values()) == 31
        assert (predict(model.folder, [good / "1-0.png"])["score"] <= 1) == keep


@pytest.mark.parametrize(("good", "bad"), [("良品", "不良品"), ("line 2", "Riss/day1")])
def test_a_folder_of_defects_is_refused_by_every_command_that_takes_good_images(
    ncedge, tiny_yaml, own_model, own_bundle, tmp_path, good, bad
):
    draw(tmp_path / "parts" / good, 8, 1), draw(tmp_path / "parts" / bad, 5, 2, blotched)
    before = [(folder / "manifest.json").read_bytes() for folder in (own_model, own_bundle)]
    train = "train", tmp_path / "parts", "-o", tmp_path / "new", "--config", tiny_yaml
    for command in (train, ("update", own_model, tmp_path / "parts"), ("calibrate", own_bundle, tmp_path / "parts")):
        status, _, err = ncedge(*command)
        assert status == 1 and f"images in {tmp_path / 'parts' / bad} look" in err, command
    assert before == [(folder / "manifest.json").read_bytes() for folder in (own_model, own_bundle)]
    assert not (tmp_path / "new").exists()


def test_a_user_can_insist_on_a_folder(tiny_yaml, tmp_path):
    draw(tmp_path / "parts/a", 5, 1), draw(tmp_path / "parts/b", 4, 2, blotched)
    model = package.train(tmp_path / "parts", tmp_path / "model", config=tiny_yaml, keep_suspects=True)
    assert sum(model.products.values()) == 9


def test_folders_of_other_days_cameras_and_products_are_learned(tiny_yaml, tmp_path):
    draw(tmp_path / "parts/monday", 6, 1), draw(tmp_path / "parts/tuesday", 6, 2)
    draw(
        tmp_path / "parts/camera 2",
        6,
        3,
        lambda pixels, _: cv2.GaussianBlur(cv2.convertScaleAbs(pixels, alpha=0.85), (0, 0), 1),
    )
    draw_cloth(tmp_path / "parts/cloth", 6)
    model = package.train(tmp_path / "parts", tmp_path / "model", config=tiny_yaml)
    assert sum(model.products.values()) == len(images_in(tmp_path / "parts"))


def test_only_a_difference_that_goes_one_way_is_damage():
    def images(seed, *extra):
        patches = randn(0, 1, 100, 32) + 0.1 * randn(seed, 8, 100, 32)
        return unit(torch.cat([patches, *(each.expand(8, -1, -1) for each in extra)], dim=1)[:, -100:])

    plain, label, other_label = images(1), randn(2, 1, 2, 32), randn(3, 1, 2, 32)
    varied = images(4)
    for index, image in enumerate(varied):
        image[2 * index : 2 * index + 2] = unit(randn(index, 2, 32))
    assert damaged_forms(varied, plain, same_product=False) and not damaged_forms(plain, varied, same_product=True)
    assert not damaged_forms(images(6), plain, same_product=True)
    assert not damaged_forms(images(7, label), images(8, other_label), same_product=True)
    assert not damaged_forms(images(7, label), plain, same_product=False)
