"""Metrics against scikit-learn and a plain loop, and the data set layouts."""

import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

from ncedge import NcedgeError
from ncedge.datasets.folders import images_in
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.evaluation.accuracy import measure
from ncedge.evaluation.metrics import PixelTally, Ranking


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), max_size=40))
def test_image_metrics_match_scikit_learn_with_ties(pairs):
    scores, labels = map(np.array, zip((3, True), (4, False), *pairs, strict=True))
    ranking = Ranking.of(scores, labels)
    assert ranking.auroc() == pytest.approx(roc_auc_score(labels, scores))
    assert ranking.average_precision() == pytest.approx(average_precision_score(labels, scores))


def test_metrics_are_undefined_without_both_classes():
    assert Ranking.of(np.array([1.0, 2.0]), np.array([True, True])).auroc() is None
    assert set(PixelTally().metrics().values()) == {None}


def test_pixel_metrics_match_the_references():
    rng = np.random.default_rng(0)
    masks = np.zeros((3, 24, 24), bool)
    masks[0, 2:12, 2:14] = masks[0, 18:20, 18:20] = masks[1, 5:8, 9:20] = True
    maps = (rng.random(masks.shape) + masks * rng.random(masks.shape) * 0.7).astype(np.float32)
    tally = PixelTally()
    for scores, mask in zip(maps, masks, strict=True):
        tally.add(scores, mask)

    labelled = [ndimage.label(mask, np.ones((3, 3))) for mask in masks]
    regions = [m[labels == n + 1] for m, (labels, count) in zip(maps, labelled, strict=True) for n in range(count)]
    curve = [((maps[~masks] > t).mean(), np.mean([(r > t).mean() for r in regions])) for t in np.unique(maps)[::-1]]
    assert tally.metrics() == pytest.approx(
        {
            "pixel_auroc": roc_auc_score(masks.ravel(), maps.ravel()),
            "pixel_ap": average_precision_score(masks.ravel(), maps.ravel()),
            "aupro": np.interp(np.linspace(0, 0.3, 3000), *zip(*curve, strict=True)).mean(),
        },
        abs=1e-3,
    )


def put(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)


@pytest.mark.parametrize("layout", ["same name", "zero and one", "loco", "visa"])
def test_every_layout_gives_the_same_metrics(layout, plate, pipeline, tmp_path):
    root, rows = shutil.copytree(plate, tmp_path / "plate"), ["object,split,label,image,mask"]
    for sample in find_samples(root):
        label, mask_name = "anomaly" if sample.defect else "normal", ""
        for path in sample.masks:
            mask, plain = cv2.imread(str(path), 0), path.with_name(sample.path.name)
            path.unlink()
            if layout == "loco":
                for index, half in enumerate((np.triu(mask), np.tril(mask))):
                    put(plain.with_suffix("") / f"{index:03}.png", half // 255 * 240)
            else:
                put(plain, mask if layout == "same name" else mask // 255)
            mask_name = plain.relative_to(tmp_path)
        rows.append(f"plate,test,{label},{sample.path.relative_to(tmp_path)},{mask_name}")
    if layout == "visa":
        (tmp_path / "split_csv").mkdir()
        rows += ["plate,train,normal,plate/train/good/001.png,", "other,test,normal,other/1.png,"]
        (tmp_path / "split_csv/1cls.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
        assert find_good_images([root]) == [root / "train/good/001.png"]
    found, expected = (measure(pipeline, find_samples(folder)).summary() for folder in (root, plate))
    assert expected["aupro"] > 0.5
    assert {**found, "defects": None} == {**expected, "defects": None}


@pytest.mark.parametrize(("inverted", "warning"), [(True, "mark most of the image"), (False, "mark nothing")])
def test_a_mask_that_cannot_be_meant_is_named(pipeline, good_image, bad_image, tmp_path, caplog, inverted, warning):
    mask = np.full((384, 512), 255 * inverted, np.uint8)
    mask[:100] = 0
    put(tmp_path / "mask/bad/1.png", mask)
    for name, image in (("good", good_image), ("bad", bad_image)):
        put(tmp_path / name / "1.png", cv2.imread(str(image)))
    assert measure(pipeline, find_samples(tmp_path)).summary()["defective"] == 1
    assert warning in caplog.text and "mask/bad/1.png" in caplog.text


def test_plain_folders_and_errors_are_counted(ncedge, bundle, inspector, plate, tmp_path):
    shutil.copytree(plate / "test/good", tmp_path / "set/Good")
    shutil.copytree(plate / "test/paint", tmp_path / "set/bad")
    (tmp_path / "set/bad/broken.png").write_bytes(b"")
    status, out, err = ncedge("eval", bundle, tmp_path / "set", "--json", "--backend", "cpu")
    expected = {
        "good": 4,
        "defective": 1,
        "errors": 1,
        "image_auroc": 1,
        "pixel_auroc": None,
        "false_rejects": sum(
            each.verdict != "pass" for each in inspector.inspect_batch(images_in(plate / "test/good"))
        ),
        "escapes": 0,
    }
    assert status == 1 and "broken.png" in err
    assert {key: json.loads(out)[key] for key in expected} == expected


@pytest.mark.parametrize("folders", [("false-rejects", "rejects"), ("monday", "Defects"), ("good", "scratch")])
def test_a_folder_of_defects_is_not_learned_as_good(good_image, tmp_path, folders):
    for name in folders:
        (tmp_path / name).mkdir()
        shutil.copy(good_image, tmp_path / name)
    with pytest.raises(NcedgeError, match=f"{folders[1]} seems to hold defects"):
        find_good_images([tmp_path])
    assert len(find_good_images([tmp_path / folders[0]])) == 1


def test_training_reads_only_the_good_folders_of_a_data_set(plate, tmp_path):
    root = shutil.copytree(plate, tmp_path / "sets/plate")
    shutil.copytree(plate / "test/good", root / "validation/good")
    for source in (root, root.parent):
        found = find_good_images([source, root / "train"])
        assert len(found) == 34 and {path.parts[-3] for path in found} == {"train", "validation"}
    shutil.rmtree(root / "train")
    with pytest.raises(NcedgeError, match="seems to hold defects"):
        find_good_images([root])
