"""Training and test images, from the folder layouts that data sets come in."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ncedge.datasets.annotations import Outlines, read_outlines
from ncedge.datasets.folders import files_in, find_images, images_among
from ncedge.datasets.labels import TRAINING, Matcher, is_label_folder, split_masks
from ncedge.datasets.masks import read_defect_mask
from ncedge.datasets.verdicts import GOOD, HARMLESS, defect_of, is_ignored, ticked
from ncedge.errors import NcedgeError, name_some

log = logging.getLogger(__name__)

_NOT_GOOD = re.compile(r"(bad|ng|nok|fail|scrap|reject|defect|anomal|abnormal|test)(s|ed|ive|y|ies|ous)?|ground_truth")


@dataclass(frozen=True)
class Sample:
    path: Path
    defect: str | None  # None for a good part
    masks: tuple[Path | Outlines, ...] = ()

    def mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """(H, W) bool defect pixels of an image of this shape, or None if nobody marked them."""
        if self.defect and not self.masks:
            return None
        union = np.zeros(shape[:2], bool)
        for path in self.masks:
            mask = read_defect_mask(path) if isinstance(path, Path) else path.pixels()
            if mask.shape != union.shape:
                raise NcedgeError(f"{path} is {mask.shape[1]}×{mask.shape[0]}, but its image is {shape[1]}×{shape[0]}")
            union |= mask
        return union


def find_good_images(sources: Iterable[Path]) -> list[Path]:
    """The images named, each once. Of a data set, only the good training and validation images."""
    found = []
    for source in sources:
        if (source / "split_csv").is_dir():
            raise NcedgeError(f"{source} holds all of VisA; name the products' folders in it")
        if source.is_dir() and is_visa(source):
            found += [sample.path for sample in visa_samples(source, "train") if not sample.defect]
            continue
        images = find_images([source])
        roots = {path.parents[2] for path in images if _role(path.parent) == ("train", "good")}
        if roots := {root for root in roots if root.is_relative_to(source)}:
            above = {folder for path in images for folder in path.parents[:-2] if folder.parents[1] in roots}
            wanted = [folder for folder in above if _role(folder) in (("train", "good"), ("validation", "good"))]
            images = [path for path in images if any(map(path.is_relative_to, wanted))]
        elif source.is_dir():
            _refuse_labelled(source, images)
        found += split_masks(source, images)[0] if source.is_dir() else images
    return list({path.resolve(): path for path in found}.values())


def _role(folder: Path) -> tuple[str, ...]:
    return tuple(name.lower() for name in folder.parts[-2:])


def find_defects(sources: Iterable[Path], good: Iterable[Path]) -> list[Path]:
    """The images of bad parts that are named, each once. Good parts among them are refused, and masks left out."""
    found, good_files = {}, {path.resolve() for path in good}
    for source in sources:
        for path in _without_masks(source):
            folders = [name for name in path.relative_to(source).parts[:-1] if name.lower() != HARMLESS]
            if path.resolve() in good_files or any(n.lower() in GOOD or TRAINING.fullmatch(n) for n in folders):
                raise NcedgeError(f"{path} seems to be a good part; give only bad parts as defects")
            found[path.resolve()] = path
    return list(found.values())


def _without_masks(source: Path) -> list[Path]:
    pictures = find_images([source])
    if not (images := split_masks(source.parent, pictures)[0] if source.is_dir() else pictures):
        raise NcedgeError(f"{source} holds only masks")
    return images


def _refuse_labelled(source: Path, images: list[Path]) -> None:
    """Learning a folder of defects as good would make those defects pass."""
    folders = sorted({path.parent for path in images} - {source})
    sorted_out = {folder.parent for folder in folders if folder.name.lower() in GOOD}
    for folder in folders:
        beside_good = folder.parent in sorted_out and folder.name.lower() not in GOOD
        if beside_good or any(_NOT_GOOD.fullmatch(name.lower()) for name in folder.relative_to(source).parts):
            raise NcedgeError(f"{folder} seems to hold defects or test images; name the good images' own folder")
    for file in filter(Path.is_file, (path.with_suffix(".json") for path in images)):
        flags = ticked(read_outlines(file))
        if flags and not any(flag.lower() in GOOD for flag in flags):
            raise NcedgeError(f"{file} flags its image {flags[0]!r}; give only good images, in a folder of their own")


def find_samples(root: Path) -> list[Sample]:
    """The test images of one product: MVTec AD, LOCO, VisA, or plain good and bad folders, or annotated images."""
    if not root.is_dir():
        raise NcedgeError(f"{root}: no such folder")
    if (root / "split_csv").is_dir():
        raise NcedgeError(f"{root} holds all of VisA; name one product's folder in it")
    samples = visa_samples(root, "test") if is_visa(root) else _folder_samples(root)
    if not samples:
        layouts = "test/good and test/<defect>, good and bad, or images with LabelMe or COCO files"
        raise NcedgeError(f"{root} has no test images; expected {layouts}")
    return samples


def labelled_samples(images: Mapping[str, Iterable[Path]]) -> list[Sample]:
    """Samples from files and folders by label. A label that does not mean good names a defect."""
    samples = [
        Sample(path, None if label.lower() in GOOD else label)
        for label, paths in images.items()
        for source in paths
        for path in _without_masks(source)
    ]
    if not samples:
        raise NcedgeError("there are no test images")
    return samples


def _folder_samples(root: Path) -> list[Sample]:
    test = next((each for each in sorted(root.iterdir()) if each.name.lower() == "test" and each.is_dir()), root)
    files = _test_files(root)
    images, masks = split_masks(root, images_among(files))
    images = [path for path in images if path.is_relative_to(test) and ".." not in path.relative_to(root).parts]
    kinds = _kinds_by_folder(test, images)
    matcher = Matcher(root, kinds or images, {path for path, defect in kinds.items() if not defect})
    said = defaultdict[Path, list[Outlines]](list)
    for image, outlines in matcher.outlines((path for path in files if path.suffix.lower() == ".json"), not kinds):
        said[image].append(outlines)
    if kinds:
        _check_folders(kinds, said, images)
    elif said:
        kinds = _kinds_by_annotation(images, said)
    marks = defaultdict[Path, list[Path | Outlines]](list)
    for image, annotations in said.items():
        marks[image] += [each.without(GOOD) for each in annotations if each.shapes]
    for image, mask in matcher.masks(masks) if kinds else ():
        marks[image].append(mask)
    return [
        Sample(path, defect, tuple(marks[path]) if defect else ())
        for path, defect in kinds.items()
        if not is_ignored(said[path])
    ]


def _check_folders(kinds: Mapping[Path, str | None], said: Mapping[Path, list[Outlines]], images: list[Path]) -> None:
    """The folders give the labels, so say what they leave out, and stop where a flag contradicts them."""
    if unsorted := [path for path in images if path not in kinds]:
        log.warning("Passed over images that are in no folder of good parts or defects: %s", name_some(unsorted, 3))
    for image, annotations in said.items():
        flags = ticked(annotations)
        if flags and any(flag.lower() in GOOD for flag in flags) == bool(kinds[image]):
            raise NcedgeError(f"{image} is flagged {flags[0]!r}, but lies in the folder of {kinds[image] or 'good'}")


def _kinds_by_annotation(images: list[Path], said: Mapping[Path, list[Outlines]]) -> dict[Path, str | None]:
    if unlabelled := [path for path in images if path not in said]:
        raise NcedgeError(
            f"no annotation says whether these are good: {name_some(unlabelled, 3)}. Save a LabelMe file for each, "
            "list them in the COCO file, or sort all images into a folder named good and folders of defects"
        )
    return {path: defect_of(said[path]) for path in images if not is_ignored(said[path])}


def _test_files(root: Path) -> list[Path]:
    """Without training folders, and without the copies and previews that LabelMe exports into `<name>_json`."""
    files = files_in(root)
    if root.resolve().name.lower() == "test":  # its masks may lie beside it
        beside = sorted(root / ".." / each.name for each in root.resolve().parent.iterdir() if is_label_folder(each))
        files += [path for folder in beside for path in files_in(folder)]
    return [
        path
        for path in files
        if not any(map(TRAINING.fullmatch, path.relative_to(root).parts[:-1]))
        and not (path.parent.name.endswith("_json") and path.stem in ("img", "label", "label_viz"))
    ]


def _kinds_by_folder(test: Path, images: list[Path]) -> dict[Path, str | None]:
    """Each image's defect, from the folders that lie beside the good one. Empty if there is no good one."""
    for parent in (test, *(each for each in test.iterdir() if each.name.lower() == "images")):
        names = {path: path.relative_to(parent).parts[0] for path in images if parent in path.parent.parents}
        if any(name.lower() in GOOD for name in names.values()):
            ordered = sorted(names.items(), key=lambda pair: pair[1])
            return {path: None if name.lower() in GOOD else name for path, name in ordered}
    return {}


def _visa_split(product: Path) -> Path:
    return product.resolve().parent / "split_csv" / "1cls.csv"


def is_visa(product: Path) -> bool:
    return _visa_split(product).is_file()


def visa_samples(product: Path, split: str) -> list[Sample]:
    """One product's `train` or `test` rows of VisA's one-class split."""
    table, name = _visa_split(product), product.resolve().name
    root = table.parents[1]
    try:
        with table.open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if (row["object"], row["split"]) == (name, split)]
        return [
            Sample(
                root / row["image"],
                None if row["label"] == "normal" else row["label"],
                (root / row["mask"],) if row["mask"] else (),
            )
            for row in rows
        ]
    except (KeyError, TypeError, UnicodeError, csv.Error):
        raise NcedgeError(
            f"{table}: expected UTF-8 with the comma-separated columns object,split,label,image,mask"
        ) from None
