"""Telling a data set's masks and annotations from its images, and finding the image that each belongs to."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from ncedge.datasets.annotations import Outlines, read_outlines
from ncedge.datasets.masks import looks_like_mask
from ncedge.errors import NcedgeError, name_some

log = logging.getLogger(__name__)

TRAINING = re.compile(r"(train(ing)?|val(idation)?)([ _-].*)?", re.IGNORECASE)

_GROUND_TRUTH = re.compile(r"ground[ _-]?truths?", re.IGNORECASE)
# A defect may have such a name too, as `wrong_label` and `solder_mask` do, so the pictures decide.
_MASK_FOLDER = re.compile(r"mask|label|annot|truth|segm|(^|[ _-])(gt|seg)($|[ _-])", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[ _.-](mask|gt|label|seg)s?$", re.IGNORECASE)
_NEUTRAL = ("test", "image", "images", "img", "imgs")  # folders that say nothing about which image is meant


def is_label_folder(path: Path) -> bool:
    """By its name alone."""
    return bool(_MASK_FOLDER.search(path.name)) and path.is_dir()


def split_masks(root: Path, pictures: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The images, and the masks, among the pictures under `root`."""

    @cache
    def holds_masks(folder: Path) -> bool:
        if folder == root:
            return False
        if _GROUND_TRUTH.fullmatch(folder.name) or holds_masks(folder.parent):
            return True
        if not is_label_folder(folder):
            return False
        inside = [path for path in pictures if path.is_relative_to(folder)]
        looks = [looks_like_mask(path) for path in inside[:: 1 + len(inside) // 5]]
        return sum(looks) >= 0.8 * len(looks)

    namesakes = Counter((path.parent, _plain(path.stem)) for path in pictures)
    images: list[Path] = []
    masks: list[Path] = []
    for path in pictures:
        beside_its_image = namesakes[path.parent, _plain(path.stem)] > 1
        is_mask = holds_masks(path.parent) or (beside_its_image and looks_like_mask(path))
        (masks if is_mask else images).append(path)
    return images, masks


class Matcher:
    """Finds the image that a mask or an annotation belongs to, by its name and then by its folders."""

    def __init__(self, root: Path, images: Iterable[Path], good: Collection[Path]) -> None:
        self._root, self._good = root, good
        self._namesakes: dict[str, dict[Path, set[str]]] = {}  # with the folders of each
        self._folders: set[str] = set()
        for image in images:
            folders = {name.casefold() for name in image.relative_to(root).parts[:-1]}.difference(_NEUTRAL)
            self._namesakes.setdefault(image.stem.casefold(), {})[image] = folders
            self._folders |= folders

    def masks(self, masks: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
        """Pairs of an image and one of its masks."""
        unmatched = []
        for mask in masks:
            # LOCO has a folder of masks for each image, so a mask's own name may mean nothing.
            folder = mask.parent.name.casefold()
            name = folder if folder in self._namesakes and folder not in self._folders else mask.stem
            if image := self._find(name, mask.relative_to(self._root).parts[:-1], mask):
                yield image, mask
            else:
                unmatched.append(mask)
        _warn_of(unmatched)

    def outlines(self, files: Iterable[Path], empty: bool) -> Iterator[tuple[Path, Outlines]]:
        """Pairs of an image and what one of these JSON files says about it. With `empty`, also if that is nothing."""
        unmatched = []
        for file in files:
            words = re.split(r"[\W\d_]+", file.stem)
            if file.stem.casefold() not in self._namesakes and any(word.lower() == "train" for word in words):
                continue  # such as instances_train2024.json
            for outlines in read_outlines(file):
                marked = outlines.shapes or any(outlines.flags.values())
                if not (marked or empty) or any(map(TRAINING.fullmatch, outlines.image.parts[-3:-1])):
                    continue
                folders = file.relative_to(self._root).parts[:-1] + outlines.image.parts[:-1]
                if image := self._find(outlines.image.stem, folders, outlines):
                    yield image, outlines
                elif marked:
                    unmatched.append(outlines)
        _warn_of(unmatched)

    def _find(self, name: str, folders: Sequence[str], label: object) -> Path | None:
        named = {_as_in(self._folders, folder) for folder in folders} & self._folders
        namesakes = self._namesakes.get(_as_in(self._namesakes, name), {})
        rank = {image: (own == named, image not in self._good) for image, own in namesakes.items() if named <= own}
        best = [image for image in rank if rank[image] == max(rank.values())]
        if best[1:] and folders[1:] and not named:  # the masks of a kind of defect that has no images here
            return None
        if best[1:] and best[0] not in self._good:
            raise NcedgeError(f"{label} fits both {best[0]} and {best[1]}; put it in a folder named as its image's is")
        return best[0] if best else None


def _warn_of(unmatched: Sequence[object]) -> None:
    if unmatched:
        log.warning("No test image has the name of %s", name_some(unmatched, 3))


def _as_in(known: Collection[str], name: str) -> str:
    """`crack_masks` stands for `crack`, unless it is a known name itself."""
    return name.casefold() if name.casefold() in known else _plain(name)


def _plain(name: str) -> str:
    return _MASK_SUFFIX.sub("", name).casefold()
