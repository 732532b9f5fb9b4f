"""Several products in one model, parts in any pose, and empty fixtures."""

import cv2
import numpy as np
import pytest
import torch

import ncedge as package
from ncedge.datasets.folders import images_in
from ncedge.datasets.layouts import find_good_images
from ncedge.demo.drawing import draw_part
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.runtime import pipeline as stages
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.training.model import TrainedModel
from tests.drawn import blotched, draw_cloth, draw_plates


@pytest.fixture(scope="module")
def ribbons(workshop):
    """A product of another shape than the plate."""
    for path in images_in(draw_cloth(workshop / "ribbon", 13)):
        write_image(path, read_image(path)[:128])
    return images_in(workshop / "ribbon")


def scores(model, family, paths):
    loaded = TrainedModel.load(model, torch.device("cpu")).families[family]
    return loaded.predict(np.stack([preprocess(read_image(path), loaded.geometry) for path in paths]), loaded.state())[
        "score"
    ]


def test_each_product_of_a_stream_gets_the_model_that_it_would_get_alone(plate, ribbons, tiny_yaml, model, tmp_path):
    plates = find_good_images([plate])
    both = package.train(plates[:9] + ribbons[1:] + plates[9:], tmp_path / "both", config=tiny_yaml)
    alone = package.train(ribbons[1:], tmp_path / "alone", config=tiny_yaml)
    assert both.products == {"plate": 30, "ribbon": 12}
    for family, (own, tests) in enumerate([(model, images_in(plate / "test")), (alone.folder, ribbons[:1])]):
        assert scores(both.folder, family, tests) == pytest.approx(scores(own, 0, tests), rel=1e-3)


@pytest.mark.slow
def test_an_update_gives_a_new_shape_its_own_family_and_the_station_finds_it(
    own_model, own_bundle, plate, ribbons, inspector, good_image, bad_image, tmp_path, monkeypatch
):
    model = package.Model(own_model)
    assert model.update([*ribbons[2:], plate / "test/good/001.png"], new_products=True, keep_suspects=True).learned == {
        "plate": 1,
        "ribbon": 11,
    }
    model.rollback()
    assert list(model.update(ribbons[2:], new_products=True).new_products) == ["ribbon"]
    assert model.update(ribbons[1], keep_suspects=True).learned == {"ribbon": 1}
    model.export(own_bundle, precision="fp32", force=True, standalone=tmp_path / "part.onnx")
    assert (tmp_path / "part-2.onnx").is_file()

    runs, run = [], CpuBackend.run
    with package.Inspector(own_bundle, "cpu") as both:
        monkeypatch.setattr(CpuBackend, "run", lambda *given: runs.append(1) or run(*given))
        results = both.inspect_batch([good_image, ribbons[0], bad_image])
        assert [(each.product, each.verdict) for each in results] == [
            ("plate", "pass"),
            ("ribbon", "pass"),
            ("plate", "reject"),
        ]
        assert len(runs) == 3
        assert results[2].score == pytest.approx(inspector.inspect(bad_image).score, rel=0.02)
        monkeypatch.setattr(stages, "rank_families", lambda *_: (0, 1))  # a wrong guess costs only time
        assert both.inspect(ribbons[0]).score == results[1].score
        unknown = both.inspect(images_in(draw_cloth(tmp_path / "other", 1, colour=(40, 200, 40)))[0])
        assert (unknown.verdict, unknown.product) == ("reject", None)


def framed(pixels):
    """With room to turn."""
    return cv2.copyMakeBorder(pixels, 128, 128, 64, 64, cv2.BORDER_REPLICATE)


def turned(pixels, degrees, shift=(0, 0)):
    pose = cv2.getRotationMatrix2D((320, 320), degrees, 1)
    pose[:, 2] += shift
    return cv2.warpAffine(pixels, pose, (640, 640), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def test_a_turned_part_passes_only_with_a_free_pose(tiny_yaml, model, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(10):
        write_image(
            tmp_path / f"turned/{index}.png",
            turned(framed(draw_part(rng)[0]), 45 + 10 * index + 180 * (index % 2), rng.uniform(-38, 38, 2)),
        )
    still = draw_plates(tmp_path / "still", 30, 2, lambda pixels, _: framed(pixels))
    free = package.train(still, tmp_path / "free", config=tiny_yaml, free_pose=True, keep_suspects=True)
    assert free.products == {"still": 30}
    assert read_manifest(free.folder, ModelManifest).products[0].calibration_images == 30
    assert (scores(model, 0, images_in(tmp_path / "turned")) > 1).all()
    assert (scores(free.folder, 0, images_in(tmp_path / "turned")) > 1).sum() <= 1
    bad = draw_plates(tmp_path / "bad", 6, 1, lambda pixels, index: turned(framed(blotched(pixels, index)), 50 * index))
    assert (scores(free.folder, 0, images_in(bad)) > 1).all()


@pytest.mark.parametrize("light", [0.7, 1, 1.3])
def test_an_empty_fixture_is_rejected_as_no_part(inspector, light):
    frame = np.random.default_rng(0).normal(light * np.array([48, 52, 46]), 4, (384, 512, 3)).astype(np.uint8)
    result = inspector.inspect(cv2.circle(frame, (90, 90), 6, (200, 200, 200), -1))  # with a crumb on it
    assert (result.verdict, result.product) == ("reject", None) and result.reason.startswith("no part")


def test_a_part_that_only_local_damage_makes_unlike_its_product_is_a_reject_of_that_product(
    pipeline, good_image, monkeypatch
):
    run = pipeline.backend.run
    monkeypatch.setattr(pipeline.backend, "run", lambda frames: run(frames) | {"novelty": np.float32([2])})
    result = pipeline.inspect(cv2.circle(read_image(good_image), (256, 200), 12, (0, 0, 255), -1)).result
    assert (result.verdict, result.product) == ("reject", "plate") and result.regions
