"""Reading the kinds and places of the images that teach."""

import json
from pathlib import Path

import numpy as np
import pytest

from ncedge import NcedgeError
from ncedge.datasets.defects import find_marked
from ncedge.imaging.decoding import write_image

SHAPE = (40, 60)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(path):
    write_image(Path(path), np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8))


def mask(path, width):
    """It marks 10 × `width` pixels."""
    write_image(Path(path), np.pad(np.full((10, width), 255, np.uint8), ((5, 25), (5, 55 - width))))


def labelled(path, flags=(), **widths):
    photo(path)
    shapes = [{"label": name, "shape_type": "rectangle", "points": [[0, 0], [n, 10]]} for name, n in widths.items()]
    document = {"shapes": shapes, "flags": dict.fromkeys(flags, True), "imageWidth": 60, "imageHeight": 40}
    Path(path).with_suffix(".json").write_text(json.dumps(document))


def widths(*sources):
    """For each image, the width of the place of each kind."""
    return {
        each.path.stem: {kind: place.sum() / 10 for kind, place in each.places(SHAPE).items()}
        for each in find_marked(map(Path, sources))
    }


def test_subfolders_and_labels_name_kinds_and_files_beside_an_image_give_places():
    photo("bad/a.png"), photo("bad/dent/b.png"), photo("bad/dent/c.png"), mask("bad/dent/c_mask.png", 3)
    labelled("bad/dent/d.png", defect=4), labelled("bad/dent/e.png", chip=5, crack=6), labelled("bad/f.png", ["burr"])
    labelled("bad/NG/g.png", defect=7, ok=9), labelled("bad/h.png", ["__ignore__"])
    assert widths("bad") == {
        "a": {"": 0},
        "b": {"dent": 0},
        "c": {"dent": 3},
        "d": {"dent": 4},
        "e": {"chip": 5, "crack": 6},
        "f": {"burr": 0},
        "g": {"": 7},
    }
    assert widths(*Path("bad/dent").glob("[ce]*.png")) == {"c": {"": 3}, "e": {"chip": 5, "crack": 6}}


@pytest.mark.parametrize("source", ["set", "set/test", "set/test/dent", "set/test/dent/000.png"])
def test_a_data_sets_masks_are_found_from_any_level_and_never_another_kinds(source):
    photo("set/test/dent/000.png")
    mask("set/ground_truth/dent/000_mask.png", 3), mask("set/ground_truth/crack/000_mask.png", 8)
    assert widths(source) == {"000": {"dent": 3}}


def test_an_image_with_only_harmless_places_is_no_defect_unless_its_folder_says_so():
    labelled("bad/a.png", Harmless=3), labelled("bad/b.png", harmless=3, dent=4), labelled("bad/dent/c.png", harmless=5)
    photo("bad/harmless/d.png"), mask("bad/harmless/d_mask.png", 6)
    assert widths("bad") == {
        "a": {"harmless": 3},
        "b": {"harmless": 3, "dent": 4},
        "c": {"harmless": 5, "dent": 0},
        "d": {"harmless": 6},
    }


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: photo("bad/harmless/a.png"), "which place is harmless"),
        (lambda: labelled("bad/a.png", ["good"]), "seems to be a good part"),
        (lambda: labelled("bad/a.png", **{"x" * 41: 3}), "at most 40 printable"),
        (lambda: labelled("bad/a.png", **{"\x1b[2J": 3}), "at most 40 printable"),
    ],
)
def test_marks_that_cannot_be_meant_are_refused(write, message):
    write()
    with pytest.raises(NcedgeError, match=message):
        widths("bad")
