"""Giving each product the recipe that suits it, so that adding one costs the others nothing."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from ncedge.errors import ImageError
from ncedge.formats.model import ModelRecipe
from ncedge.imaging.decoding import read_image
from ncedge.runtime.routing import rank_recipes
from ncedge.training.discovery import Founding, sort_stream
from ncedge.training.encoding import Encoded, pool_size
from ncedge.training.model import TrainedModel
from ncedge.training.odd_folders import refusing_defects
from ncedge.training.product import FOUNDERS
from ncedge.training.recipe import RecipeModel
from ncedge.training.report import Report
from ncedge.training.stream import Stream

log = logging.getLogger(__name__)

BlankRecipe = Callable[[Sequence[Path]], RecipeModel]  # one that fits these images and has learned nothing


def learn_new_products(
    blank: BlankRecipe, paths: Sequence[Path], report: Report, founding: Founding, keep_suspects: bool
) -> list[RecipeModel]:
    """Recipes for the products among some images.

    While there is one product, it is learned as it comes. With several, this first pass only sorts the
    images, and each product is then learned at the input geometry that fits it.
    """
    scout, found = blank(paths), defaultdict[str, list[Path]](list)
    log.info("Training on %d images at %d×%d on %s", len(paths), *scout.geometry.size, scout.device)
    stream, shared = Stream(scout, report, len(paths), keep_suspects), scout.config.shares_input
    aspects = defaultdict[str, list[float]](list)
    for name, images in _sorted(stream, paths, founding, keep_suspects):
        if name is None:
            leave_out_strays([image.path for image in images], report)
            continue
        found[name] += [image.path for image in images]
        aspects[name] += [float(image.tensors["aspect"]) for image in images]
        if shared or len(scout.products) == 1:
            stream.teach(name, images)
    if shared or len(found) <= 1:
        stream.finish()
        return [scout] if found else []
    families = ({name: found[name] for name in family} for family in _families(scout, aspects))
    return [_learn_family(blank, products, report, keep_suspects) for products in families]


def _sorted(
    stream: Stream, paths: Sequence[Path], founding: Founding, keep_suspects: bool
) -> Iterator[tuple[str | None, list[Encoded]]]:
    """Each product's images. At the end, a folder of defects among them is refused."""
    groups = sort_stream(stream.recipe, stream.read(paths), founding)
    return groups if keep_suspects or len({path.parent for path in paths}) == 1 else refusing_defects(groups)


def _families(scout: RecipeModel, aspects: Mapping[str, list[float]]) -> list[list[str]]:
    """Products that could be taken for each other stay together, so that one graph picks the nearest."""
    families: list[list[str]] = []
    for name, product in scout.products.items():
        kin = [
            other
            for other, each in scout.products.items()
            if math.isclose(np.median(aspects[name]), np.median(aspects[other]), rel_tol=0.05)
            and (each.resembles(product.tensors["exemplars"]) or product.resembles(each.tensors["exemplars"]))
        ]
        if family := next((family for family in families if set(family) & set(kin)), None):
            family.append(name)
        else:
            families.append([name])
    return families


def _learn_family(
    blank: BlankRecipe, products: Mapping[str, list[Path]], report: Report, keep_suspects: bool
) -> RecipeModel:
    recipe = blank([path for paths in products.values() for path in paths])
    log.info("Learning %s at %d×%d", ", ".join(products), *recipe.geometry.size)
    stream = Stream(recipe, report, min(map(len, products.values())), keep_suspects)
    for name, paths in products.items():
        product, images = recipe.add_product(name, {}), chain.from_iterable(stream.read(paths))
        while pool := list(islice(images, pool_size(recipe))):
            product.remember_look(torch.cat([image.tensors["descriptor"] for image in pool]))
            stream.teach(name, pool)
    stream.finish()
    return recipe


def learn_more(
    model: TrainedModel, paths: Sequence[Path], report: Report, new_products: bool, keep_suspects: bool
) -> None:
    """Teach images to the recipes that know them. The rest may become new products."""
    streams = [Stream(recipe, report, len(paths), keep_suspects) for recipe in model.recipes]
    known = [recipe.summary() for recipe in model.recipes]
    untried, unknown = {path: likely_recipes(known, path) for path in paths}, set()
    while untried:
        for index, stream in enumerate(streams):
            if not (turn := [path for path, order in untried.items() if order[0] == index]):
                continue
            orders = {path: untried.pop(path)[1:] for path in turn}
            full = len(model.product_names) >= model.config.max_products
            elsewhere = set(model.product_names) - set(stream.recipe.products)
            last_chance = not any(orders.values()) and (full or model.config.shares_input)
            founding = Founding(elsewhere, updating=True, allowed=new_products, only_lookalikes=not last_chance)
            for name, images in _sorted(stream, turn, founding, keep_suspects):
                if name:
                    stream.teach(name, images)
                    continue
                untried |= {image.path: orders[image.path] for image in images if orders[image.path]}
                unknown |= {image.path for image in images if not orders[image.path]}
    for stream in streams:
        stream.finish()
    rest = [path for path in paths if path in unknown]
    if len(rest) < FOUNDERS or model.config.shares_input:
        leave_out_strays(rest, report)
        return
    founding = Founding(model.product_names, updating=True, allowed=new_products)
    for recipe in learn_new_products(model.blank_recipe, rest, report, founding, keep_suspects):
        model.add(recipe)


def likely_recipes(recipes: Sequence[ModelRecipe], path: Path) -> tuple[int, ...]:
    """The recipes in the order in which a station would try this image."""
    try:
        return rank_recipes(read_image(path), recipes) if recipes[1:] else (0,)
    except ImageError:  # it is named when it is read again
        return (0,)


def leave_out_strays(paths: Sequence[Path], report: Report) -> None:
    for path in paths:
        log.warning("Left out %s: it is like no product with %d or more images", path, FOUNDERS)
    report.strays += paths
