"""Learning from a few bad parts."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import ncedge as package
from ncedge.datasets.defects import Marked
from ncedge.datasets.folders import images_in
from ncedge.demo.drawing import draw_part
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.models.tensors import concatenate, prefixed, scope
from ncedge.runtime.findings import kind_of
from ncedge.training import examples, teaching
from ncedge.training.encoding import Encoded
from ncedge.training.learning import evidence_of, set_limit
from ncedge.training.model import TrainedModel
from ncedge.training.product import LearnedProduct
from ncedge.training.report import Report
from ncedge.training.sorting import Lot
from tests.drawn import draw_cloth, paint
from tests.training.test_training import predict


def test_good_and_bad_parts_are_learned_in_one_go(plate, bad_image, tiny_yaml, tmp_path):
    report = package.train(
        images_in(plate / "train")[:12], tmp_path / "model", config=tiny_yaml, defects=bad_image
    ).report
    assert (sum(report.learned.values()), [each.defects for each in report.lessons.values()]) == (12, [1])


@pytest.fixture(scope="module")
def family(model):
    return TrainedModel.load(model, torch.device("cpu")).families[0]


def found(family, count, seed, shift=0.0, axis=0):
    """Images whose raw scores and distances say nothing. Their oddest few patches lie `shift` along an axis."""
    rng, rows = np.random.default_rng(seed), {"serial": torch.arange(count)}
    for name, branch in family.branches.items():
        rows[f"{name}.raw"] = torch.from_numpy(2 * branch.floor * rng.lognormal(0, 0.1, count)).float()
        if branch.oddest_width:
            patches = rng.normal(size=(count, branch.oddest_count, branch.oddest_width))
            patches[:, : 3 * branch.window, axis] += shift
            distances = -np.sort(-rng.lognormal(0, 0.2, patches.shape[:2]))
            rows |= prefixed(
                {"patches": torch.tensor(patches).float(), "distances": torch.tensor(distances).float()}, name
            )
    return rows


def taught(family, bad, kinds=None):
    count = len(bad["serial"])
    product = replace(family.products["plate"], kinds=kinds or ("",) * count)
    seen = prefixed(bad, "bad") | prefixed(bad, "marked")
    return teaching.teach_from(family, product, found(family, 100, 0), seen, [*range(count)])


def judged(family, product, rows):
    """The images' scores and names."""
    own = family.branches["taught"].held_out(scope(product.stores, "taught"), {}, rows)
    names = [kind_of(each, product.kinds) for each in own["likeness"].numpy()]
    return product.calibration.score(family.raw(rows | prefixed(own, "taught")), 6), names


def test_defects_that_are_alike_teach_what_the_branches_miss_and_lower_no_score(family):
    product, outcome = taught(family, found(family, 10, 1, shift=6))
    assert outcome.used and outcome.escapes_before >= 8 and outcome.escapes_after <= 1
    assert (judged(family, product, found(family, 100, 2, shift=6))[0] > 1).mean() > 0.9

    plain, new = set_limit(family, product, family.raw(found(family, 100, 0))), found(family, 1000, 3)
    before, after = (judged(family, each, new)[0] for each in (plain, product))
    assert (after >= before - 1e-9).all() and (after > 1).mean() - (before > 1).mean() < 0.025


@pytest.mark.parametrize("count", [1, 10])
def test_examples_that_have_nothing_in_common_are_not_used(family, count):
    assert not taught(family, found(family, count, 5))[1].used


def test_a_defect_gets_the_name_of_its_kind_or_none(family):
    bad = concatenate([found(family, 3, axis, 6, axis) for axis in range(3)])
    product, _ = taught(family, bad, ("dent",) * 3 + ("chip",) * 3 + ("",) * 3)
    for axis, name in enumerate(("dent", "chip", None, None)):
        assert judged(family, product, found(family, 50, 9, 6, axis))[1].count(name) >= 45


def test_a_place_teaches_its_own_patches_and_not_odder_ones_elsewhere(family, plate):
    frame = preprocess(paint(read_image(plate / "test/good/000.png"), 350, 170), family.geometry)
    rows = teaching.found_in(family, family.state(), family.embed(frame[None]))
    place = torch.zeros(frame.shape[:2], dtype=torch.bool)
    assert (whole := teaching.examined(family, rows, place))["marked.pc.distances"].equal(whole["bad.pc.distances"])
    place[3, 3] = True  # a click
    marked, corner = teaching.examined(family, rows, place)["marked.pc.distances"][0], rows["pc.distances"][0, 0]
    assert marked.tolist() == [corner, *[0] * (len(marked) - 1)] and corner < whole["bad.pc.distances"][0, 0]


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
    for index, kind in enumerate(("stain", "stain", "scratch", "Stain")):
        pixels, mask = draw_part(rng, kind.lower())
        (
            write_image(tmp_path / f"bad/{kind}/{index}.png", pixels),
            write_image(tmp_path / f"bad/{kind}/{index}_mask.png", mask),
        )
    monkeypatch.setattr(teaching, "_LEAST_GAIN", -1)
    model.update(defects=tmp_path / "bad")
    again = model.update(plate / "test/good/000.png", defects=tmp_path / "bad/stain/0.png", keep_suspects=True)
    assert again.lessons["plate"].defects == 4

    graph = read_manifest(own_bundle, BundleManifest).parts["graph-fp16"]
    assert read_manifest(model.export(own_bundle, force=True), BundleManifest).parts["graph-fp16"] == graph
    results = package.Inspector(own_bundle, "cpu").inspect_batch(tests)
    assert [each.score for each in results] == pytest.approx(predict(own_model, tests)["score"], rel=1e-3)
    assert len({each.branches["taught"] for each in results}) > 1
    assert sorted(map(str.lower, read_manifest(own_bundle, BundleManifest).kinds)) == ["scratch", "stain"]


def test_a_model_that_an_earlier_release_taught_is_taught_again_from_its_frames(own_model, plate):
    model = TrainedModel.load(own_model, torch.device("cpu"))
    family, old = model.families[0], model.families[0].products["plate"]
    frames = np.stack(
        [
            preprocess(read_image(path), family.geometry)
            for path in images_in(plate / "test/stain") + images_in(plate / "test/paint")
        ]
    )
    stores = old.stores | {"taught.pc.direction": torch.ones(63)}
    family.products["plate"] = replace(old, defects=torch.from_numpy(frames), stores=stores)
    flat = family.products["plate"].tensors()
    with mock.patch.object(LearnedProduct, "tensors", lambda _: {k: v for k, v in flat.items() if k != "places"}):
        model.save(own_model)
    new = TrainedModel.load(own_model, torch.device("cpu")).families[0].products["plate"]
    assert new.kinds == ("", "") and "taught.pc.weights" in new.stores and "taught.pc.direction" not in new.stores


def test_of_a_frames_pieces_only_the_marked_one_becomes_a_defect(family, tmp_path):
    """Each input shows the edge of its neighbour, and the mark lies on that edge."""
    (width, height), mask = family.geometry.size, np.zeros((200, 600), np.uint8)
    mask[50:55, width - 8 : width - 4] = 255
    write_image(path := tmp_path / "tray.png", mask), write_image(tmp_path / "tray_mask.png", mask)
    windows = [np.array([[1.0, 0, left], [0, 1, 0]]) for left in (0, width - 40, 2 * width)]
    pieces = [Encoded(path, path, None, None, width / height, None, window=each) for each in windows]
    lot, marked = (
        Lot(family, family.products["plate"], pieces),
        {path: Marked(path, "dent", (tmp_path / "tray_mask.png",))},
    )
    ((piece, places),) = examples._places(lot, marked, Report())
    assert piece is pieces[1] and places["dent"][52, 34]


def test_good_parts_given_as_defects_are_refused(ncedge, own_model, plate):
    status, _, err = ncedge("update", own_model, "--defects", plate / "test")
    assert status == 1 and "seems to be a good part" in err
