"""Learning from a few bad parts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ncedge as package
from ncedge.datasets.folders import images_in
from ncedge.demo.drawing import draw_part
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.training import lessons
from ncedge.training.lessons import Scored, Teacher
from ncedge.training.model import TrainedModel
from tests.drawn import draw_cloth, paint
from tests.training.test_training import predict


@pytest.fixture(scope="module")
def recipe(model):
    return TrainedModel.load(model, torch.device("cpu")).recipes[0]


def scored(recipe, count, seed, shift=0.0):
    """Images whose raw scores say nothing. Their three oddest patches lie `shift` along one axis."""
    rng, width = np.random.default_rng(seed), recipe.detector.branches["pc"].oddest_width
    patches = rng.normal(size=(count, 6, width)).astype(np.float32)
    patches[:, :3, 0] += shift
    raw = 2 * recipe.floors * rng.lognormal(0, 0.1, (count, len(recipe.floors)))
    return Scored(raw, {"pc": torch.from_numpy(patches)})


@pytest.fixture
def teacher(recipe):
    return Teacher(recipe, recipe.products["plate"].untaught_weights(), scored(recipe, 200, 0), 0.01)


def test_the_direction_is_the_linear_discriminant(recipe, monkeypatch):
    learner, good, bad = recipe.learners["taught"], scored(recipe, 400, 0).oddest["pc"], scored(recipe, 4, 1, 3)
    good = good * torch.linspace(0.5, 2, good.shape[2])
    monkeypatch.setattr(learner.branch, "config", learner.branch.config.model_copy(update={"ridge": 1e-9}))
    found = learner.study({"pc": good}, bad.oddest)["pc.direction"].numpy()
    rows = good.flatten(0, 1).numpy()
    shifted = rows - rows.mean(0) + bad.oddest["pc"][:, :3].mean((0, 1)).numpy()  # one covariance for both classes
    reference = LinearDiscriminantAnalysis().fit(np.r_[rows, shifted], np.repeat([0, 1], len(rows))).coef_[0]
    assert found / np.linalg.norm(found) == pytest.approx(reference / np.linalg.norm(reference), abs=1e-3)


def test_defects_that_are_alike_teach_what_the_branches_miss(recipe, teacher):
    lesson = teacher.examine(examples := scored(recipe, 10, 1, shift=6))
    assert lesson.used and lesson.escapes_before >= 9 and lesson.escapes_after <= 1
    plan = teacher.plan(examples)
    assert (teacher.scores(plan, scored(recipe, 100, 2, shift=6)) > 1).mean() > 0.9
    assert (teacher.scores(plan, scored(recipe, 300, 3)) > 1).mean() < 0.04

    other_kind = scored(recipe, 100, 4)
    assert (teacher.scores(plan, replace(other_kind, raw=other_kind.raw * [2, 1, 1, 1, 1, 1])) > 1).all()


@pytest.mark.parametrize("count", [1, 10])
def test_examples_that_have_nothing_in_common_are_not_used(recipe, teacher, count):
    assert not teacher.examine(scored(recipe, count, 5)).used


def test_a_defect_is_scored_as_a_station_would_score_it(recipe, model, plate):
    paths, product = images_in(plate / "test"), recipe.products["plate"]
    frames = np.stack([preprocess(read_image(path), recipe.geometry) for path in paths])
    found = product.calibration().branches(lessons.score_frames(recipe, product, frames).raw)
    assert found[:, :-1] == pytest.approx(predict(model, paths)["branches"][:, :-1], rel=5e-3)


def test_defects_that_gain_nothing_change_no_score(ncedge, own_model, plate, tmp_path):
    rng, tests = np.random.default_rng(1), images_in(plate / "test")
    for index in range(3):
        write_image(tmp_path / f"bad/{index}.png", paint(draw_part(rng)[0], 200 + 20 * index, 170, index))
    draw_cloth(tmp_path / "bad", 1)
    before = predict(own_model, tests)["score"]
    status, out, err = ncedge("update", own_model, "--defects", tmp_path / "bad")
    assert status == 0 and "0 of 3 defects pass" in out and "change no verdict" in out
    assert "0-0.png: it is like no product" in err
    assert predict(own_model, tests)["score"] == pytest.approx(before, rel=1e-3)


def test_a_lesson_reaches_the_station_without_a_new_graph(own_model, own_bundle, plate, tmp_path, monkeypatch):
    rng, tests, model = np.random.default_rng(1), images_in(plate / "test"), package.Model(own_model)
    for index in range(4):
        write_image(tmp_path / f"bad/{index}.png", draw_part(rng, "stain")[0])
    monkeypatch.setattr(Teacher, "examine", lambda _, bad: lessons.Lesson(len(bad.raw), 1, 0, True))
    model.update(defects=tmp_path / "bad")
    assert model.update(plate / "test/good/000.png", defects=tmp_path / "bad/0.png").lessons["plate"].defects == 4

    graph = read_manifest(own_bundle, BundleManifest).parts["graph-fp16"]
    assert read_manifest(model.export(own_bundle, force=True), BundleManifest).parts["graph-fp16"] == graph
    results = package.Inspector(own_bundle, "cpu").inspect_batch(tests)
    assert [each.score for each in results] == pytest.approx(predict(own_model, tests)["score"], rel=1e-3)
    assert len({each.branches["taught"] for each in results}) > 1


def test_good_parts_given_as_defects_are_refused(ncedge, own_model, plate):
    status, _, err = ncedge("update", own_model, "--defects", plate / "test")
    assert status == 1 and "seems to be a good part" in err
