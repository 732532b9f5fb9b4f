"""The images that teach: which kinds of defect they show, and where. docs/teaching.md describes the layouts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ncedge.datasets.annotations import Outlines
from ncedge.datasets.folders import files_in, is_image_name
from ncedge.datasets.labels import Matcher, is_label_folder, split_masks
from ncedge.datasets.layouts import Sample, find_defects
from ncedge.datasets.verdicts import GOOD, HARMLESS, defect_of, is_ignored, ticked
from ncedge.errors import NcedgeError

_LONGEST_NAME = 40
_NO_KIND = re.compile(r"(bad|ng|nok|fail|scrap|reject|defect|anomal|abnormal|test|image|img)(s|ed|ive|y|ies|ous)?")


@dataclass(frozen=True)
class Marked:
    """An image that shows a defect, a harmless place, or both."""

    path: Path
    kind: str | None = ""  # of what its shapes do not name: "" has no name, and None is no defect
    marks: tuple[Path | Outlines, ...] = ()

    def places(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """(H, W) bool for each kind, and for `HARMLESS`. A defect whose place is not known has an empty one."""
        by_kind = defaultdict[str, list[Path | Outlines]](list)
        for mark in self.marks:
            for label, part in {"": mark}.items() if isinstance(mark, Path) else mark.by_label().items():
                if label.lower() not in GOOD or label.lower() == HARMLESS:
                    by_kind[kind_named(label, mark) or self.kind or ""].append(part)
        if self.kind is not None and not by_kind.keys() - {HARMLESS}:
            by_kind.setdefault(self.kind, [])
        masks = {kind: Sample(self.path, kind, tuple(marks)).mask(shape) for kind, marks in by_kind.items()}
        return {kind: np.zeros(shape[:2], bool) if mask is None else mask for kind, mask in masks.items()}


def kind_named(label: str, origin: object) -> str:
    """The kind that a label or a folder's name stands for. A word such as `defect` or `bad` names none."""
    name = " ".join(label.split())
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise NcedgeError(f"{origin}: a kind's name has at most {_LONGEST_NAME} printable characters, unlike {name!r}")
    return HARMLESS if name.lower() == HARMLESS else "" if _NO_KIND.fullmatch(name.lower()) else name


def find_marked(sources: Iterable[Path], good: Iterable[Path] = ()) -> list[Marked]:
    """The images that `--defects` names, each once, with their masks and annotations."""
    found, good, marks_around = {}, list(good), cache(_marks_around)
    for source in sources:
        folder = source if source.is_dir() else source.parent
        test = next((each for each in (folder.resolve(), folder.resolve().parent) if each.name.lower() == "test"), None)
        marks, masks = marks_around(test or folder.resolve(), bool(test) or source.is_dir())
        for path in find_defects([source], good):
            home = (folder.resolve() / path.relative_to(folder)).parent
            if (own := home / path.name) not in masks:
                names = (kind_named(name, path) for name in home.relative_to(test or folder.resolve()).parts)
                found[path.resolve()] = marked(path, marks[own], next(filter(None, names), ""))
    return [each for each in found.values() if each]


def marked(path: Path, marks: Iterable[Path | Outlines], folder_kind: str = "") -> Marked | None:
    """An image with what was said of it. None if that is to leave it out."""
    marks = tuple(marks)
    if is_ignored(annotations := [each for each in marks if isinstance(each, Outlines)]):
        return None
    labels = {shape.label.lower() for each in annotations for shape in each.shapes}
    flags, defective = ticked(annotations), defect_of(annotations)
    if (HARMLESS in labels and not defective and not folder_kind) or folder_kind == HARMLESS:
        if not labels and not any(isinstance(each, Path) for each in marks):
            raise NcedgeError(f"{path} has no mask or LabelMe file that says which place is harmless")
        return Marked(path, HARMLESS if folder_kind else "" if any(isinstance(m, Path) for m in marks) else None, marks)
    if flags and not defective:
        raise NcedgeError(f"{path} seems to be a good part; give only bad parts as defects")
    return Marked(path, next(filter(None, (kind_named(flag, path) for flag in flags)), folder_kind), marks)


def _marks_around(folder: Path, deep: bool) -> tuple[dict[Path, list[Path | Outlines]], set[Path]]:
    """The marks of each image in a folder, and the pictures that are masks. A data set's lie beside `test`."""
    root, files = folder, files_in(folder) if deep else sorted(filter(Path.is_file, folder.iterdir()))
    if folder.name.lower() in ("test", "images"):
        root = folder.parent
        files += [path for each in root.iterdir() if is_label_folder(each) for path in files_in(each)]
    images, masks = split_masks(root, list(filter(is_image_name, files)))
    matcher = Matcher(root, images, [path for path in images if path.parent.name.lower() in GOOD])
    marks = defaultdict[Path, list[Path | Outlines]](list)
    for image, mask in matcher.masks(masks):
        marks[image].append(mask)
    for image, own in marks.items():  # a kind that was not copied may have a mask of the same name
        own[:] = [mask for mask in own if isinstance(mask, Path) and image.parent.name in mask.parts] or own
    for image, outlines in matcher.outlines((path for path in files if path.suffix.lower() == ".json"), empty=False):
        marks[image].append(outlines)
    return marks, set(masks)
