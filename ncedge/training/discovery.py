"""Sorting unlabelled images into products, by how alike their descriptors are."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import torch
from torch import Tensor

from ncedge.errors import NcedgeError, name_some
from ncedge.training.encoding import Encoded, pool_size
from ncedge.training.product import FOUNDERS
from ncedge.training.recipe import RecipeModel

log = logging.getLogger(__name__)

MIN_IMAGES = 3  # for a first product, however unlike they are
_MAX_STRAYS = 0.1  # of the images; any more, and the product simply varies that much
_ANYWHERE = 2.0  # no cosine distance is larger
_ROLE_FOLDERS = {"good", "ok", "normal", "train", "validation", "images", "data"}


@dataclass(frozen=True)
class Founding:
    """When images may become a new product of a recipe."""

    elsewhere: Collection[str] = ()  # the products of the model's other recipes
    updating: bool = False
    allowed: bool = True  # if not, a new product is an error
    only_lookalikes: bool = False  # of the recipe's own products; others are left for a recipe of their own


class Discovery:
    """Finds an owner for each of some images, adding products to the recipe where needed."""

    def __init__(self, recipe: RecipeModel, paths: Sequence[Path], descriptors: Tensor, founding: Founding) -> None:
        self.recipe, self.paths, self.descriptors, self.founding = recipe, paths, descriptors, founding
        self.reach = recipe.config.product_distance or _ANYWHERE
        self.owners: list[str | None] = [None] * len(paths)

    @property
    def free(self) -> list[int]:
        return [index for index, owner in enumerate(self.owners) if owner is None]

    def sort(self) -> None:
        """Give images to the products they resemble, and found one wherever enough others are alike."""
        products, founding, most = self.recipe.products, self.founding, self.recipe.config.max_products
        self._claim(self.reach if founding.allowed else self._widest_radius())
        while self.free and len(alike := self._most_alike()) >= FOUNDERS:
            if founding.only_lookalikes and not any(
                each.resembles(self.descriptors[alike]) for each in products.values()
            ):
                return
            if not founding.allowed:
                raise NcedgeError(
                    f"nothing was changed: {name_some([self.paths[index] for index in alike])} would become a new "
                    "product; remove them, or allow new products"
                )
            if len(products) + len(founding.elsewhere) >= most:
                log.warning(
                    "%s looks like a new product, but max_products is %d; it joins the nearest one",
                    self.paths[alike[0]],
                    most,
                )
                self._claim(_ANYWHERE)
                return
            self._found(alike[0])
            self._claim(self.reach)

    def settle(self, earlier: int) -> None:
        """Decide on images that can wait no longer, after some `earlier` ones. A few odd ones stay free."""
        if self.founding.updating:
            self._claim(self._widest_radius())
        elif not self.recipe.products:
            if len(self.free) >= MIN_IMAGES:
                self._found(self._most_alike()[0])
                self._claim(_ANYWHERE)
        elif len(self.free) > max(1, _MAX_STRAYS * (earlier + len(self.paths))):
            self._claim(_ANYWHERE)

    def _widest_radius(self) -> float:
        """The distance within which a station would recognise some product."""
        return max((float(product.radius()) for product in self.recipe.products.values()), default=0)

    def _most_alike(self) -> list[int]:
        """The free image with the most free images within reach, and then those."""
        free = self.free
        near = 1 - self.descriptors[free] @ self.descriptors[free].T <= self.reach
        typical = int(near.sum(1).argmax())
        return [free[typical], *(free[index] for index in near[typical].nonzero()[:, 0] if index != typical)]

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
        name = next(name for name in names if name not in (*self.recipe.products, *self.founding.elsewhere))
        self.recipe.add_product(name, {"exemplars": self.descriptors[index, None]})
        self.owners[index] = name


def sort_stream(
    recipe: RecipeModel, batches: Iterable[list[Encoded]], founding: Founding
) -> Iterator[tuple[str | None, list[Encoded]]]:
    """Each product's images, or None and those of no product. Images wait in a bounded pool until that is clear."""
    pool: list[Encoded] = []
    fresh = owned = 0
    for batch in chain(batches, [[]]):
        pool += batch
        if not pool or (batch and (fresh := fresh + len(batch)) < pool_size(recipe)):
            continue
        looks = torch.cat([image.tensors["descriptor"] for image in pool])
        discovery = Discovery(recipe, [image.path for image in pool], looks, founding)
        discovery.sort()
        if final := not batch or len(discovery.free) >= pool_size(recipe):
            discovery.settle(owned)
        groups = defaultdict(list)
        for image, owner in zip(pool, discovery.owners, strict=True):
            groups[owner].append(image)
        owned += len(pool) - len(discovery.free)
        pool, fresh = [] if final else groups.pop(None, []), 0
        yield from groups.items()
