"""Sorting unlabelled images into products, by how alike their descriptors are."""

import logging
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from ncedge.training.product import radius
from ncedge.training.recipe import RecipeModel

log = logging.getLogger(__name__)

FOUNDERS = 5  # similar images that make a new product
MIN_IMAGES = 3  # for a first product, however unlike they are
_MAX_STRAYS = 0.1  # of the images; any more, and the product simply varies that much
_ANYWHERE = 2.0  # no cosine distance is larger
_ROLE_FOLDERS = {"good", "ok", "normal", "train", "validation", "images", "data"}


class Discovery:
    """Finds an owner for each of some images, adding products to the model where needed."""

    def __init__(self, recipe: RecipeModel, paths: Sequence[Path], descriptors: Tensor) -> None:
        self.recipe, self.paths, self.descriptors = recipe, paths, descriptors
        self.reach = recipe.config.product_distance or _ANYWHERE
        self.owners: list[str | None] = [None] * len(paths)

    @property
    def free(self) -> list[int]:
        return [index for index, owner in enumerate(self.owners) if owner is None]

    def sort(self) -> None:
        """Give images to the products they resemble, and found one wherever enough others are alike."""
        self._claim(self.reach)
        while self.free and (most_typical := self._most_typical())[1] >= FOUNDERS:
            if len(self.recipe.products) == self.recipe.config.max_products:
                log.warning(
                    "%s looks like a new product, but max_products is %d; it joins the nearest one",
                    self.paths[most_typical[0]],
                    self.recipe.config.max_products,
                )
                self._claim(_ANYWHERE)
                return
            self._found(most_typical[0])
            self._claim(self.reach)

    def settle(self, learned: int, updating: bool) -> None:
        """Decide on images that can wait no longer, after `learned` earlier ones. A few odd ones stay free."""
        if not self.recipe.products:
            if len(self.free) >= MIN_IMAGES:
                self._found(self._most_typical()[0])
                self._claim(_ANYWHERE)
        elif updating:
            self.claim_recognised()
        elif len(self.free) > max(1, _MAX_STRAYS * (learned + len(self.paths))):
            self._claim(_ANYWHERE)

    def claim_recognised(self) -> None:
        """Give images to the products that a station would take them for."""
        products = self.recipe.products.values()
        self._claim(max(float(radius(each.tensors["exemplars"], self.recipe.config)) for each in products))

    def _most_typical(self) -> tuple[int, int]:
        """The free image with the most free images within reach, and their number."""
        free = self.descriptors[self.free]
        alike = (1 - free @ free.T <= self.reach).sum(1)
        return self.free[int(alike.argmax())], int(alike.max())

    def _claim(self, reach: float) -> None:
        """Give free images to the nearest product within reach, which then reaches further."""
        products = self.recipe.products
        while products and (free := self.free):
            distance, nearest = torch.stack([p.distance(self.descriptors[free]) for p in products.values()]).min(0)
            if distance.min() > reach:
                return
            for number, (name, product) in enumerate(products.items()):
                claimed = [free[i] for i in ((nearest == number) & (distance <= reach)).nonzero()[:, 0]]
                product.remember_look(self.descriptors[claimed])
                for index in claimed:
                    self.owners[index] = name

    def _found(self, index: int) -> None:
        """Start a product, named after the folder that this image is in."""
        folders = (f.name for f in self.paths[index].resolve().parents if f.name.lower() not in _ROLE_FOLDERS)
        stem = re.sub(r"[^\w .-]", "_", next(folders, "")) or "product"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name not in self.recipe.products)
        self.recipe.add_product(name, {"exemplars": self.descriptors[index, None]})
        self.owners[index] = name
