"""Learning from a few bad parts."""

import shutil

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
from ncedge.models.tensors import concatenate
from ncedge.training import teaching
from ncedge.training.learning import evidence_of
from ncedge.training.model import TrainedModel
from ncedge.training.report import Teaching
from tests.drawn import draw_cloth, paint
from tests.training.test_training import predict


@pytest.fixture(scope="module")
def family(model):
    return TrainedModel.load(model, torch.device("cpu")).families[0]


def found(family, count, seed, shift=0.0, good=False):
    """Images whose raw scores say nothing. Their three oddest patches lie `shift` along one axis."""
    rng, rows = np.random.default_rng(seed), {"serial": torch.arange(count) if good else torch.full((count,), -1)}
    for name, branch in family.branches.items():
        rows[f"{name}.raw"] = torch.from_numpy(2 * branch.floor * rng.lognormal(0, 0.1, count))
        if branch.oddest_width:
            rows[f"{name}.oddest"] = torch.from_numpy(rng.normal(size=(count, 6, branch.oddest_width))).float()
            rows[f"{name}.oddest"][:, :3, 0] += shift
    return rows


def taught(family, bad):
    return teaching.teach_from(family, family.products["plate"], found(family, 200, 0, good=True), bad)


def test_the_direction_is_the_linear_discriminant(family, monkeypatch):
    branch, good, bad = family.branches["taught"], found(family, 400, 0, good=True), found(family, 4, 1, 3)
    good["pc.oddest"] *= torch.linspace(0.5, 2, good["pc.oddest"].shape[2])
    monkeypatch.setattr(branch, "config", branch.config.model_copy(update={"ridge": 1e-9}))
    both = concatenate([good, bad])
    direction = branch.learn({}, both | {"defective": both["serial"] < 0})["pc.direction"].numpy()
    rows = good["pc.oddest"].flatten(0, 1).numpy()
    shifted = rows - rows.mean(0) + bad["pc.oddest"][:, :3].mean((0, 1)).numpy()  # one covariance for both classes
    reference = LinearDiscriminantAnalysis().fit(np.r_[rows, shifted], np.repeat([0, 1], len(rows))).coef_[0]
    assert direction / np.linalg.norm(direction) == pytest.approx(reference / np.linalg.norm(reference), abs=1e-3)


def test_defects_that_are_alike_teach_what_the_branches_miss(family):
    product, outcome = taught(family, found(family, 10, 1, shift=6))
    assert outcome.used and outcome.escapes_before >= 8 and outcome.escapes_after <= 1
    assert (teaching._scores(family, product, found(family, 100, 2, shift=6)) > 1).mean() > 0.9
    assert (teaching._scores(family, product, found(family, 300, 3)) > 1).mean() < 0.09  # 5% were asked for

    other_kind = found(family, 100, 4)
    assert (teaching._scores(family, product, other_kind | {"pc.raw": 2 * other_kind["pc.raw"]}) > 1).all()


@pytest.mark.parametrize("count", [1, 10])
def test_examples_that_have_nothing_in_common_are_not_used(family, count):
    assert not taught(family, found(family, count, 5))[1].used


def test_a_defect_is_scored_as_a_station_would_score_it(family, model, plate):
    paths, product = images_in(plate / "test"), family.products["plate"]
    frames = np.stack([preprocess(read_image(path), family.geometry) for path in paths])
    evidence = evidence_of(family, product, family.embed(frames) | {"serial": torch.full((len(paths),), -1)})
    scores = product.calibration.score(family.raw(family.held_out(product, evidence)), 6)
    assert scores == pytest.approx(predict(model, paths)["score"], rel=5e-3)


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


def test_what_defects_teach_reaches_the_station_without_a_new_graph(
    float_model, float_bundle, plate, tmp_path, monkeypatch
):
    own_model, own_bundle = (shutil.copytree(each, tmp_path / each.name) for each in (float_model, float_bundle))
    rng, tests, model = np.random.default_rng(1), images_in(plate / "test"), package.Model(own_model)
    for index in range(4):
        write_image(tmp_path / f"bad/{index}.png", draw_part(rng, "stain")[0])
    monkeypatch.setattr(
        teaching, "teach_from", lambda *given: (teaching._taught(*given), Teaching(len(given[3]["serial"]), 1, 0, True))
    )
    model.update(defects=tmp_path / "bad")
    assert (
        model.update(plate / "test/good/000.png", defects=tmp_path / "bad/0.png", keep_suspects=True)
        .lessons["plate"]
        .defects
        == 4
    )

    graph = read_manifest(own_bundle, BundleManifest).parts["graph-fp16"]
    assert read_manifest(model.export(own_bundle, force=True), BundleManifest).parts["graph-fp16"] == graph
    results = package.Inspector(own_bundle, "cpu").inspect_batch(tests)
    assert [each.score for each in results] == pytest.approx(predict(own_model, tests)["score"], rel=1e-3)
    assert len({each.branches["taught"] for each in results}) > 1


def test_good_parts_given_as_defects_are_refused(ncedge, own_model, plate):
    status, _, err = ncedge("update", own_model, "--defects", plate / "test")
    assert status == 1 and "seems to be a good part" in err
