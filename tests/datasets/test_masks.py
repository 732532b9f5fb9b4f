"""Masks and labels as painting and labelling tools export them, in the folders where people put them."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ncedge import NcedgeError
from ncedge.datasets.layouts import find_defects, find_good_images, find_samples, labelled_samples
from ncedge.datasets.masks import read_defect_mask, read_mask
from ncedge.imaging.decoding import encode_image, write_image
from ncedge.settings.loading import load_config
from ncedge.training.survey import Survey
from tests.drawn import draw_part

SHAPE = (96, 128)
DEFECTS = {"crack": (16, 32, 48, 32), "wrong_label": (64, 16, 32, 48)}  # x, y, width, height


def box(x, y, width, height):
    mask = np.zeros(SHAPE, bool)
    mask[y : y + height, x : x + width] = True
    return mask


def corners(x, y, width, height):
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


MARK = box(*DEFECTS["crack"])


def painted(path, mark, ground, where=MARK):
    Image.fromarray(np.where(where[..., None], mark, ground).astype(np.uint8).squeeze()).save(path)
    return path


def overlap(mask, expected):
    return (mask & expected).sum() / (mask | expected).sum()


def labelme(*shapes):
    return {"shapes": list(shapes), "imageWidth": 128, "imageHeight": 96, "imagePath": "renamed.png"}


def coco(images):
    """`images` maps file names to an annotation's fields, or to None."""
    return {
        "images": [{"id": n, "file_name": name, "width": 128, "height": 96} for n, name in enumerate(images)],
        "annotations": [{"image_id": n, **fields} for n, fields in enumerate(images.values()) if fields],
        "categories": [{"id": n, "name": name} for n, name in enumerate(DEFECTS)],
    }


def dump(path, document, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding)
    return path


@pytest.mark.parametrize(
    ("mark", "ground", "suffixes"),
    [
        ((255,), (0,), "png jpg bmp tif"),
        ((1,), (0,), "png"),
        ((2,), (1,), "png"),
        ((128, 0, 0), (0, 0, 0), "png jpg"),
        ((253, 231, 36), (68, 1, 84), "png jpg"),
        ((255, 255, 255), (0, 0, 255), "png jpg"),
        ((255, 0, 0), (255, 255, 255), "png jpg"),
        ((0, 0, 0, 255), (0, 0, 0, 0), "png tif"),
        ((0, 0, 0, 255), (255, 255, 255, 0), "png"),
        ((255, 0, 0, 100), (255, 255, 255, 0), "png"),
        ((0, 255), (0, 0), "png"),
        ((255, 255, 255, 255), (0, 0, 0, 255), "png"),
    ],
)
def test_a_painted_mask_is_read_as_meant(tmp_path, mark, ground, suffixes):
    for suffix in suffixes.split():
        mask = read_mask(painted(tmp_path / f"mask.{suffix}", mark, ground))
        assert overlap(mask, MARK) >= (0.95 if suffix == "jpg" else 1), suffix


def test_white_is_marked_even_where_it_is_most_of_the_mask(tmp_path):
    for kept in (MARK, box(5, 5, 2, 2), box(0, 0, 0, 0)):
        assert np.array_equal(read_mask(painted(tmp_path / "mask.png", (255,), (0,), ~kept)), ~kept)


@pytest.mark.parametrize(
    ("mark", "ground"),
    [
        ((0, 0, 0), (0, 200, 0)),
        ((68, 1, 84), (253, 231, 36)),
        ((68, 1, 84), (68, 1, 84)),
        ((255, 0, 0), draw_part()),
        ((0, 0, 0), draw_part()[..., :1]),
        ((0, 0, 0, 0), np.dstack([draw_part(), np.full(SHAPE, 255)])),
    ],
    ids=["black on colour", "dark on colour", "one colour", "photo", "grey photo", "erased photo"],
)
def test_a_mask_that_could_mean_two_things_gets_a_message(tmp_path, mark, ground):
    with pytest.raises(NcedgeError, match=r"mask\.png: cannot tell what this mask marks"):
        read_mask(painted(tmp_path / "mask.png", mark, ground))


RUNS = np.diff(np.flatnonzero(np.r_[True, np.diff(MARK.T.ravel()), True])).tolist()
PATCH = base64.b64encode(encode_image(np.ones((32, 48), np.uint8), ".png")).decode()
DOCUMENTS = {
    "polygon": labelme({"points": corners(*DEFECTS["crack"]), "shape_type": "polygon"}),
    "old polygon": labelme({"points": corners(*DEFECTS["crack"])}),
    "rectangle": labelme({"points": [[64, 64], [16.2, 32]], "shape_type": "rectangle"}),
    "mask": labelme({"points": [[16, 32], [63, 63]], "shape_type": "mask", "mask": PATCH}),
    "coco polygon": coco({"1.png": {"segmentation": [np.ravel(corners(*DEFECTS["crack"])).tolist()]}}),
    "coco runs": coco({"1.png": {"segmentation": {"counts": RUNS, "size": SHAPE}}}),
    "coco box": coco({"1.png": {"segmentation": [], "bbox": DEFECTS["crack"]}}),
}


@pytest.mark.parametrize("name", DOCUMENTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_outline_can_be_ignored(tmp_path, name, encoding):
    write_image(tmp_path / "1.png", draw_part())
    survey, file = Survey([tmp_path / "1.png"]), dump(tmp_path / "ignore.JSON", DOCUMENTS[name], encoding)
    geometry = survey.geometry(load_config(), 14)
    marked = box(16, 32, 49, 33) if "polygon" in name else MARK  # a polygon takes in the pixels on its outline
    assert np.array_equal(read_mask(file), marked)
    expected = survey.ignored(painted(tmp_path / "mask.png", (255,), (0,), marked), geometry)
    assert np.array_equal(survey.ignored(file, geometry), expected)
    with pytest.raises(NcedgeError, match="ignores nothing"):
        survey.ignored(painted(tmp_path / "mask.png", (0,), (0,)), geometry)


@pytest.mark.parametrize(
    ("kind", "points", "area"),
    [("circle", [[60, 50], [60, 70]], 1257), ("line", [[20, 50], [100, 50]], 880), ("point", [[60, 50]], 90)],
)
def test_round_and_thin_shapes_have_their_area(tmp_path, kind, points, area):
    mask = read_mask(dump(tmp_path / "1.json", labelme({"points": points, "shape_type": kind})))
    assert mask[50, 60] and mask.sum() == pytest.approx(area, rel=0.15)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"other": 1}, "holds no shapes"),
        (labelme({"points": [[1, 2]], "shape_type": "cuboid"}), r"shapes\.0\.shape_type"),
        (labelme({"points": [[1, 2]], "shape_type": "circle"}), "incomplete"),
        (labelme({"points": [[1, 1e30]]}), r"shapes\.0\.points"),
        (labelme({"points": [[1, 2]]}) | {"imageWidth": 10**9}, "megapixels"),
        (coco({"1.png": {"segmentation": [[1, 2, 3]]}}), "odd number"),
        (coco({"1.png": {"segmentation": {"counts": "a1"}}}), "compressed run lengths are unsupported"),
        (coco({"1.png": {"segmentation": {"counts": [1, 10**12]}}}), "incomplete or damaged"),
    ],
)
def test_a_wrong_annotation_is_named(tmp_path, document, message):
    with pytest.raises(NcedgeError, match=rf"1\.json.*{message}"):
        read_mask(dump(tmp_path / "1.json", document))


def data_set(root, image, mask):
    """One image of each kind, at the places that two patterns give."""
    for seed, kind in enumerate(["good", *DEFECTS]):
        write_image(root / image.format(kind=kind), draw_part(seed))
        if kind != "good" and mask.endswith(".json"):
            dump(root / mask.format(kind=kind), labelme({"label": kind, "points": corners(*DEFECTS[kind])}))
        elif mask == "{kind}-1.json":  # no folder says that it is good
            dump(root / mask.format(kind=kind), labelme())
        elif kind != "good" and mask:
            write_image(root / mask.format(kind=kind), 255 * box(*DEFECTS[kind]).astype(np.uint8))


def assert_found(root):
    samples = find_samples(root)
    assert sorted(sample.defect or "good" for sample in samples) == ["crack", "good", "wrong_label"]
    for sample in samples:
        assert not sample.defect or overlap(sample.mask(SHAPE), box(*DEFECTS[sample.defect])) > 0.94


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(("{kind}/1.png", f"{name}/{{kind}}/1.png") for name in ("mask", "Masks", "GT", "labels", "Masken")),
        ("{kind}/1.png", "{kind}_masks/1.png"),
        ("{kind}/1.png", "{kind}/masks/1.png"),
        ("{kind}/1.png", "{kind}/1_mask.png"),
        ("{kind}/1.jpg", "{kind}/1.png"),
        ("{kind}/images/1.png", "{kind}/annotations/1.png"),
        ("images/{kind}/1.png", "masks/{kind}/1.png"),
        ("{kind}/{kind}-1.JPG", "SegmentationClass/{kind}-1.png"),
        ("Test/{kind}/1.png", "Ground_Truth/{kind}/1_MASK.png"),
        ("test/{kind}/1.png", "ground_truth/{kind}/1/000.png"),
        ("{kind}/1.png", "{kind}/1.json"),
        ("{kind}/1.png", "annotations/{kind}/1.json"),
        ("{kind}-1.png", "{kind}-1.json"),
    ],
)
def test_masks_and_training_folders_are_never_defects(tmp_path, monkeypatch, image, mask):
    data_set(tmp_path, image, mask)
    for name in ("Train", "TRAINING/good", "train_good", "Validation", "@eaDir"):
        write_image(tmp_path / name / "1.png", draw_part())
    (tmp_path / "camera.json").write_text("{unfinished")
    assert_found(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert_found(Path(image[:4] if image.lower().startswith("test/") else "."))


@pytest.mark.parametrize(
    ("image", "named", "file"),
    [
        ("{kind}/1.png", "{kind}/1.png", "instances.json"),
        ("test/{kind}/1.png", "C:\\data\\{kind}\\1.png", "annotations/instances_test.json"),
        ("images/{kind}-1.png", "{kind}-1.png", "annotations/instances_default.json"),
        ("test/{kind}-1.png", "{kind}-1.png", "test/_annotations.coco.json"),
    ],
)
def test_a_coco_file_gives_labels_and_masks(tmp_path, image, named, file):
    data_set(tmp_path, image, "")
    fields = {kind: {"category_id": n, "bbox": DEFECTS[kind]} for n, kind in enumerate(DEFECTS)} | {"good": None}
    dump(tmp_path / file, coco({named.format(kind=kind): each for kind, each in fields.items()}))
    dump(tmp_path / "instances_train.json", coco({named.format(kind="crack"): {"bbox": [0, 0, 128, 96]}}))
    assert_found(tmp_path)


def test_a_mask_that_fits_two_images_is_an_error_and_one_that_fits_none_is_named(tmp_path, caplog):
    data_set(tmp_path, "{kind}/1.png", "masks/2.png")
    assert not any(sample.masks for sample in find_samples(tmp_path)) and "masks/2.png" in caplog.text
    (tmp_path / "masks/2.png").rename(tmp_path / "masks/1.png")
    with pytest.raises(NcedgeError, match="fits both"):
        find_samples(tmp_path)


def test_masks_are_not_learned_and_a_training_folder_is_found_in_any_case(tmp_path):
    data_set(tmp_path, "Test/{kind}/1.png", "Test/{kind}/masks/1.png")
    write_image(tmp_path / "Train/GOOD/1.png", draw_part())
    write_image(tmp_path / "Train/GOOD/1_mask.png", np.zeros(SHAPE, np.uint8))
    assert find_good_images([tmp_path]) == [tmp_path / "Train/GOOD/1.png"]
    assert find_defects([tmp_path / "Test/crack"], []) == [tmp_path / "Test/crack/1.png"]
    with pytest.raises(NcedgeError, match="only masks"):
        labelled_samples({"crack": [tmp_path / "Test/crack/masks"]})


def test_the_previews_of_labelmes_coco_export_are_no_parts(tmp_path):
    for folder in ("JPEGImages", "Visualization"):
        data_set(tmp_path, folder + "/{kind}.jpg", "")
    fields = {kind: {"category_id": n, "bbox": DEFECTS[kind]} for n, kind in enumerate(DEFECTS)} | {"good": None}
    dump(tmp_path / "annotations.json", coco({f"JPEGImages/{kind}.jpg": each for kind, each in fields.items()}))
    assert_found(tmp_path)
    assert {sample.path.parent.name for sample in find_samples(tmp_path)} == {"JPEGImages"}


def flagged(root, name, *on, flags=("__ignore__", "OK", "crack"), shapes=()):
    write_image(root / f"{name}.png", draw_part())
    dump(root / f"{name}.json", {"flags": {flag: flag in on for flag in flags}, "shapes": []} | labelme(*shapes))


def test_flags_label_whole_images(tmp_path):
    flagged(tmp_path, "1", "OK")
    flagged(tmp_path, "2", "crack")
    flagged(tmp_path, "3", "__ignore__")
    flagged(tmp_path, "4", flags=["crack"])
    flagged(tmp_path, "5", shapes=[{"label": "dent", "points": corners(*DEFECTS["crack"])}])
    dump(tmp_path / "2.json", {"flags": {"OK": False, "crack": True}, "shapes": []})  # an early version's
    found = {sample.path.stem: (sample.defect, len(sample.masks)) for sample in find_samples(tmp_path)}
    assert found == {"1": (None, 0), "2": ("crack", 0), "4": (None, 0), "5": ("dent", 1)}
    with pytest.raises(NcedgeError, match=r"2\.json flags its image 'crack'"):
        find_good_images([tmp_path])


@pytest.mark.parametrize(
    ("name", "on", "message"),
    [
        ("1", [], "no flag ticked"),
        ("1", ["OK", "crack"], "both good and 'crack'"),
        ("good/1", ["crack"], "flagged 'crack', but lies in the folder of good"),
    ],
)
def test_flags_that_leave_the_label_open_are_named(tmp_path, name, on, message):
    flagged(tmp_path, name, *on)
    with pytest.raises(NcedgeError, match=message):
        find_samples(tmp_path)


def test_an_image_that_nothing_labels_is_named_and_never_good(tmp_path, caplog):
    data_set(tmp_path / "annotated", "{kind}-1.png", "{kind}-1.json")
    data_set(tmp_path / "sorted", "{kind}/1.png", "{kind}/1.json")
    for folder in ("annotated", "sorted"):
        write_image(tmp_path / folder / "forgotten.png", draw_part())
    with pytest.raises(NcedgeError, match=r"no annotation says whether these are good: \S+forgotten\.png\."):
        find_samples(tmp_path / "annotated")
    assert_found(tmp_path / "sorted")
    assert "forgotten.png" in caplog.text


def test_a_defects_mask_that_is_white_on_the_good_area_marks_the_defect(tmp_path):
    data_set(tmp_path, "{kind}/1.png", "masks/{kind}/1.png")
    painted(tmp_path / "masks/crack/1.png", (0,), (255,))
    assert_found(tmp_path)
    band = box(0, 0, 128, 60)  # a defect may cover most of the image
    assert np.array_equal(read_defect_mask(painted(tmp_path / "band.png", (255,), (0,), band)), band)
