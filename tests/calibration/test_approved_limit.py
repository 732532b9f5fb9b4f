"""A limit that somebody has set stays, and reaches every copy of the bundle."""

import getpass
import json
import shutil

import cv2
import numpy as np
import pytest

import ncedge as package
from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.runtime.backends.onnx_runtime import import_onnxruntime
from ncedge.runtime.bundle import Bundle
from tests.drawn import draw_plates


def score(bundle, image):
    with package.Inspector(bundle, "cpu", precision="fp32") as inspector:
        return inspector.inspect(image).score


def test_the_limit_is_relative_to_the_trained_one_so_twice_changes_nothing(ncedge, own_bundle, bad_image):
    trained = score(own_bundle, bad_image)
    assert ncedge("calibrate", own_bundle, "--limit", 1.12)[0] == 0
    once = Bundle.open(own_bundle).manifest
    assert ncedge("calibrate", own_bundle, "--limit", 1.12)[0] == 0 and Bundle.open(own_bundle).manifest == once
    assert score(own_bundle, bad_image) == pytest.approx(trained / 1.12, rel=1e-4)
    assert f"1.12 times the trained one, set by {getpass.getuser()} on 20" in ncedge("info", own_bundle)[1]
    assert ncedge("calibrate", own_bundle, "--limit", 1)[0] == 0 and "as trained" in ncedge("info", own_bundle)[1]
    assert score(own_bundle, bad_image) == pytest.approx(trained, rel=1e-4)


def test_it_survives_an_export_and_an_update_but_not_unnoticed_a_new_model(
    ncedge, own_model, own_bundle, plate, tiny_yaml, bad_image
):
    assert ncedge("calibrate", own_bundle, "--limit", 0.8)[0] == 0
    approved, before = Bundle.open(own_bundle).manifest.products[0], score(own_bundle, bad_image)
    export = "export", own_model, "-o", own_bundle, "--force"
    status, _, err = ncedge(*export)
    assert status == 0 and "keeps its limit of 0.8" in err and score(own_bundle, bad_image) == pytest.approx(before)

    assert ncedge("update", own_model, plate / "test/good", "--keep-suspects")[0] == 0 and ncedge(*export)[0] == 0
    now, state = Bundle.open(own_bundle).manifest.products[0], Bundle.open(own_bundle).families[0].state()
    assert (now.images, now.limit_origin) == (34, approved.limit_origin)
    assert state["calibration.limit"] / state["product.trained_limit"] == pytest.approx(0.8)

    package.train(images_in(plate / "train")[:12], own_model, config=tiny_yaml, force=True)
    status, _, err = ncedge(*export)
    assert status == 1 and "trained anew" in err and Bundle.open(own_bundle).manifest.products[0] == now


def test_triton_and_the_standalone_file_give_the_bundles_verdicts(ncedge, model, own_bundle, tmp_path, plate):
    files = tmp_path / "one.onnx", own_bundle / "triton/ncedge/1/model.onnx"
    assert ncedge("export", model, "-o", own_bundle, "--force", "--target", "triton", "--standalone", files[0])[0] == 0
    good, geometry = read_image(plate / "test/good/000.png"), Bundle.open(own_bundle).families[0].info.geometry
    frame, trained = preprocess(good, geometry), score(own_bundle, good)

    def scores(*frames):
        sessions = [import_onnxruntime().InferenceSession(file) for file in files]
        return [each.run(["score"], {"image": frame[None]})[0].item() for each in sessions for frame in frames]

    assert ncedge("calibrate", own_bundle, "--limit", 2)[0] == 0
    grey = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    found = np.reshape(scores(frame, grey, np.full_like(frame, (90, 80, 70))), (2, 3))
    assert found[:, 0] == pytest.approx(trained / 2, rel=0.02) and (found[:, 1:] >= 2).all()

    assert ncedge("calibrate", own_bundle, "--review", trained / 4)[0] == 0 and min(scores(frame)) > 1
    before, copy = (
        files[0].read_bytes(),
        shutil.copytree(own_bundle, tmp_path / "copy", ignore=shutil.ignore_patterns("triton")),
    )
    status, _, err = ncedge("calibrate", copy, "--limit", 3)
    assert status == 0 and "one.onnx is not here" in err and files[0].read_bytes() == before


def test_learned_images_are_recognised_named_and_left_out(ncedge, own_bundle, plate, tmp_path):
    for index, path in enumerate(images_in(plate / "train")[:12]):
        write_image(tmp_path / f"set/good/renamed-{index}.jpg", read_image(path))
    status, _, err = ncedge("calibrate", own_bundle, tmp_path / "set/good")
    assert status == 1 and "Left out 12 images that the model learned" in err and "renamed-0.jpg" in err

    draw_plates(tmp_path / "set/good", 2, 1), draw_plates(tmp_path / "set/stain", 1, 2, defect="stain")
    figures = json.loads(ncedge("eval", own_bundle, tmp_path / "set", "--json")[1])
    assert (figures["good"], figures["defective"], len(figures["learned"])) == (2, 1, 12)
