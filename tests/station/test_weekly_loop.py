"""From an operator's marks to the next bundle."""

import shutil

import numpy as np
import pytest

import ncedge as package
from ncedge.demo.drawing import draw_part
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import write_image
from ncedge.station.filed import unused_marks
from ncedge.station.marks import Marks, Opinion
from tests.drawn import paint
from tests.station.test_page_marks import judged


@pytest.fixture
def data(running, bad_image, tmp_path):
    """Part 1 has a named defect. Parts 2 and 3 have a sticker, which is marked as harmless on the first."""
    station, rng = running(supervised=False), np.random.default_rng(5)
    for name in "ab":
        write_image(tmp_path / f"{name}.png", stickered(draw_part(rng, move=False)[0]))
    parts = [judged(station, image) for image in (bad_image, tmp_path / "a.png", tmp_path / "b.png")]
    assert [part.verdict for part in parts] == ["reject"] * 3
    Marks(station.archive).set(parts[0], Opinion(mark="defect", defect="paint/ink", places=[(255, 205)]))
    Marks(station.archive).set(parts[1], Opinion(mark="good", places=[(110, 150, 70, 70)]))
    assert station.archive.picture(parts[2], overlay=False)
    return station.archive.folder


def stickered(pixels):
    return paint(pixels, 110, 150, seed=9)


def test_one_command_learns_the_marks_and_shows_what_changes(ncedge, own_model, bundle, data, tmp_path):
    package.calibrate(former := shutil.copytree(bundle, tmp_path / "bundle"), limit=1.05)
    before, command = read_manifest(former, BundleManifest), ("teach", own_model, former, "--data", data)
    status, out, _ = ncedge(*command, "-o", tmp_path / "new", "--backend", "cpu")
    assert status == 0 and "changes for 2 of the 3" in out and "used 2 marks" in out
    rows = [line.split()[:4] for line in out.splitlines() if line[0].isdigit()]
    assert rows == [["3", "reject", "pass", "within"], ["2", "reject", "pass", "good"]]
    new = read_manifest(tmp_path / "new", BundleManifest)
    assert new.kinds == ("paint/ink",) and new.products[0].limit_factor == 1.05
    assert new.parts["graph-int8"] == before.parts["graph-int8"]
    assert read_manifest(former, BundleManifest) == before and not unused_marks(data)

    write_image(tmp_path / "both.png", paint(stickered(draw_part(np.random.default_rng(6), move=False)[0]), 300, 170))
    with package.Inspector(tmp_path / "new", "cpu") as inspector:
        result = inspector.inspect(tmp_path / "both.png")
    assert result.verdict == "reject" and all(region.box[0] > 200 for region in result.regions)

    status, _, err = ncedge(*command, "-o", tmp_path / "newer")
    assert status == 1 and "no new marks" in err


def test_a_failed_export_changes_nothing(ncedge, own_model, bundle, data, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr(package.Model, "export", full)
    state = read_manifest(own_model, ModelManifest).parts["state"]
    status, _, err = ncedge("teach", own_model, bundle, "--data", data, "-o", tmp_path / "new")
    assert status == 1 and "full" in err and len(unused_marks(data)) == 2 and not (tmp_path / "new").exists()
    assert read_manifest(own_model, ModelManifest).parts["state"] == state

    for options, message in (
        (("-o", bundle, "--force"), "beside the one that is in use"),
        (("-o", data), "is not an ncedge bundle"),
        (("-o", tmp_path / "new", "--product", "lid"), "there are some for --product bundle --camera camera"),
    ):
        status, _, err = ncedge("teach", own_model, bundle, "--data", data, *options)
        assert status and message in " ".join(err.split())
