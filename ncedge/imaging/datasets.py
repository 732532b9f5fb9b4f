"""Training and test images, from the folder layouts that data sets come in."""

import csv
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ncedge.errors import NcedgeError
from ncedge.imaging.decoding import read_mask
from ncedge.imaging.folders import find_images, images_in

_GOOD = ("good", "ok", "normal")
_NOT_GOOD = re.compile(r"(bad|ng|nok|fail|scrap|reject|defect|anomal|abnormal|test)(s|ed|ive|y|ies|ous)?|ground_truth")
_NOT_TEST = ("ground_truth", "train", "validation")


@dataclass(frozen=True)
class Sample:
    path: Path
    defect: str | None  # None for a good part
    masks: tuple[Path, ...] = ()

    def mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """(H, W) bool defect pixels of an image of this shape, or None if nobody marked them."""
        if self.defect and not self.masks:
            return None
        union = np.zeros(shape[:2], bool)
        for path in self.masks:
            mask = read_mask(path)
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
        roots = {path.parents[2] for path in images if path.parts[-3:-1] == ("train", "good")}
        if roots := {root for root in roots if root.is_relative_to(source)}:
            wanted = [root / split / "good" for root in roots for split in ("train", "validation")]
            images = [path for path in images if any(map(path.is_relative_to, wanted))]
        elif source.is_dir():
            _refuse_labelled(source, images)
        found += images
    return list({path.resolve(): path for path in found}.values())


def find_defects(sources: Iterable[Path], good: Iterable[Path]) -> list[Path]:
    """The images of bad parts that are named, each once. Good parts and masks among them are refused."""
    found, good_files = {}, {path.resolve() for path in good}
    for source in sources:
        for path in find_images([source]):
            folders = path.relative_to(source).parts[:-1]
            if path.resolve() in good_files or any(name.lower() in (*_GOOD, "ground_truth") for name in folders):
                raise NcedgeError(f"{path} seems to be a good part or a mask; give only bad parts as defects")
            found[path.resolve()] = path
    return list(found.values())


def _refuse_labelled(source: Path, images: list[Path]) -> None:
    """Learning a folder of defects as good would make those defects pass."""
    folders = sorted({path.parent for path in images} - {source})
    sorted_out = {folder.parent for folder in folders if folder.name.lower() in _GOOD}
    for folder in folders:
        beside_good = folder.parent in sorted_out and folder.name.lower() not in _GOOD
        if beside_good or any(_NOT_GOOD.fullmatch(name.lower()) for name in folder.relative_to(source).parts):
            raise NcedgeError(f"{folder} seems to hold defects or test images; name the good images' own folder")


def find_samples(root: Path) -> list[Sample]:
    """The test images of one product: MVTec AD, LOCO, VisA, or plain good and bad folders."""
    if not root.is_dir():
        raise NcedgeError(f"{root}: no such folder")
    if (root / "split_csv").is_dir():
        raise NcedgeError(f"{root} holds all of VisA; name one product's folder in it")
    samples = visa_samples(root, "test") if is_visa(root) else _folder_samples(root)
    if not samples:
        raise NcedgeError(f"{root} has no test images; expected test/good and test/<defect>, or good and bad")
    return samples


def labelled_samples(images: Mapping[str, Iterable[Path]]) -> list[Sample]:
    """Samples from files and folders by label. A label that does not mean good names a defect."""
    samples = [
        Sample(path, None if label.lower() in _GOOD else label)
        for label, paths in images.items()
        for path in find_images(paths)
    ]
    if not samples:
        raise NcedgeError("there are no test images")
    return samples


def _folder_samples(root: Path) -> list[Sample]:
    test = root / "test" if (root / "test").is_dir() else root
    truth = (test.resolve().parent if test.resolve().name == "test" else root) / "ground_truth"
    folders = [f for f in sorted(test.iterdir()) if f.is_dir() and f.name not in _NOT_TEST]
    folders = [folder for folder in folders if not folder.name.startswith(".")]
    if not any(folder.name.lower() in _GOOD for folder in folders):
        return []
    samples = []
    for folder in folders:
        defect = None if folder.name.lower() in _GOOD else folder.name
        masks = _masks_by_stem(truth / defect) if defect else {}
        for path in images_in(folder):
            stem = path.relative_to(folder).with_suffix("")
            samples.append(Sample(path, defect, masks.get(stem) or masks.get(Path(f"{stem}_mask"), ())))
    return samples


def _masks_by_stem(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """Each mask under its own name and under its folder's, since LOCO has a folder of masks per image."""
    masks: dict[Path, tuple[Path, ...]] = {}
    for path in images_in(folder) if folder.is_dir() else []:
        for stem in (path.relative_to(folder).with_suffix(""), path.parent.relative_to(folder)):
            masks[stem] = (*masks.get(stem, ()), path)
    return masks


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
