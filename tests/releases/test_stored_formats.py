"""What earlier releases stored still opens, whole. Each new format version adds a `format-N` folder here.

A folder holds a model that was updated once, its bundle with a review band and a minimum region, a
station's data, and what the release printed for them. The encoders are tiny and random, and the
images are the demo's plate at a quarter of its size. Never write these folders again.
"""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from ncedge.demo.drawing import draw_part

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
ONNX = ("--target", "onnx", "--precision", "fp32")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """A copy of one release's folder, as the working folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    return [json.loads(line) for line in Path("results.jsonl").read_text().splitlines()]


def run(ncedge, bundle, backend="cpu"):
    status, out, err = ncedge("run", bundle, "images", "--json", "--backend", backend, "--precision", "fp32")
    assert status == 0, err
    return [json.loads(line) for line in out.splitlines()]


def assert_same(found, stored):
    for result, expected in zip(found, stored, strict=True):
        assert result["score"] == pytest.approx(expected["score"], rel=1e-3)
        assert result["branches"] == pytest.approx(expected["branches"], rel=2e-3)
        for field in ("source", "verdict", "axis", "product", "counts", "instances"):
            assert result[field] == expected[field], field


def info(ncedge, folder):
    """What `info` says, and the same again in the places where earlier releases said it."""
    found = json.loads(ncedge("info", folder, "--json")[1])
    (first, *_), previous = found["families"], found.get("previous_families", [])
    return (
        found
        | first
        | {
            "recipes": found["families"],
            "previous_recipes": previous,
            "previous_products": [product for each in previous for product in each["products"]],
            "branches": {branch["name"]: branch["axis"] for branch in first.get("branches", ())},
        }
    )


def holds(found, stored):
    """Whether `found` has all that `stored` has. A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_the_bundle_gives_its_stored_results(release, ncedge, backend):
    assert_same(run(ncedge, "bundle", backend), release)


@pytest.mark.parametrize("kind", ["model", "bundle"])
def test_info_says_all_that_it_said(release, ncedge, kind):
    assert holds(info(ncedge, kind), json.loads(Path(f"info-{kind}.json").read_text()))
    assert "intact" in ncedge("info", kind)[1]


def test_the_bundle_takes_a_new_setting_and_keeps_the_rest(release, ncedge):
    assert ncedge("calibrate", "bundle", "--min-region", 3)[0] == 0
    assert_same(run(ncedge, "bundle"), release)
    stored = json.loads(Path("info-bundle.json").read_text())
    kept = {key: stored[key] for key in ("config", "geometry", "products", "branches", "model", "review")}
    assert holds(info(ncedge, "bundle"), kept | {"min_region": 3})


@pytest.mark.slow
def test_the_model_updates_rolls_back_and_exports_over_its_bundle(release, ncedge):
    def images():
        return info(ncedge, "model")["products"][0]["images"]

    before, rng = images(), np.random.default_rng(7)
    assert ncedge("update", "model", "--rollback")[0] == 0 and images() < before
    assert ncedge("update", "model", "--rollback")[0] == 0 and images() == before
    for index in range(3):
        cv2.imwrite(f"new-{index}.png", cv2.resize(draw_part(rng)[0], (128, 96), interpolation=cv2.INTER_AREA))
    assert ncedge("update", "model", *Path().glob("new-*.png"), "--keep-suspects")[0] == 0 and images() == before + 3
    assert ncedge("export", "model", "-o", "bundle", "--force", *ONNX)[0] == 0
    verdicts = {Path(result["source"]).stem: result["verdict"] for result in run(ncedge, "bundle")}
    assert (verdicts["good"], verdicts["cloth"]) == ("pass", "reject")

    assert ncedge("update", "model", "--rollback")[0] == 0
    assert ncedge("export", "model", "-o", "bundle", "--force", *ONNX)[0] == 0
    assert_same(run(ncedge, "bundle"), release)


def test_the_record_prints_every_stored_cell(release, ncedge):
    found = ncedge("record", "station")[1].splitlines()
    stored = Path("record.csv").read_text("utf-8").splitlines()
    assert [line[: len(start)] for line, start in zip(found, stored, strict=True)] == stored
