"""Adding good images to a product, and setting its limit. Images come by their serial numbers."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ncedge.calibration.limits import calibrate
from ncedge.errors import NcedgeError
from ncedge.imaging.pixel_formats import admitting
from ncedge.locating import faults
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tensors import Tensors, prefixed, sampled, scope, take
from ncedge.training.encoding import Encoded, pools
from ncedge.training.family import EXEMPLARS, LearnedFamily, for_branch
from ncedge.training.product import LearnedProduct

log = logging.getLogger(__name__)

Images = dict[int, Encoded]

_SAMPLES = 16  # whole frames, for the probes and to learn the background from
_SCREENED = 2000  # images at most, beyond those that set the limit


def observe(family: LearnedFamily, images: Sequence[Encoded], order: Sequence[Path]) -> None:
    """Let the branches learn what is not tied to a product, from the images in the order in which they were given."""
    places = {path: index for index, path in enumerate(order)}
    torch.manual_seed(family.config.seed + sum(product.next_serial for product in family.products.values()))
    for name, branch in family.branches.items() if images else ():
        stream = (for_branch(pool, name) for pool in pools(family, sorted(images, key=lambda each: places[each.path])))
        branch.observe(stream, lambda frames, name=name: scope(family.embed(frames), name))  # type: ignore[misc]


def remember(family: LearnedFamily, product: LearnedProduct, images: Images) -> LearnedProduct:
    """With the images in every branch's store."""
    stores, looks = dict(product.stores), [product.exemplars] * bool(product.images)
    for pool in pools(family, [*images.values()], [*images]):
        for name, branch in family.branches.items():
            stores |= prefixed(branch.learn(scope(stores, name), for_branch(pool, name)), name)
        looks.append(pool["descriptor"])
        for frame in pool["frame"].cpu().numpy():
            family.geometry = admitting(family.geometry, frame)
    return replace(product, stores=stores, exemplars=(joined := torch.cat(looks))[greedy_coreset(joined, EXEMPLARS)])


def keep(family: LearnedFamily, product: LearnedProduct, images: Images, picked: Collection[Encoded]) -> LearnedProduct:
    """With the images among those from which the limit's sample and the whole frames are drawn.

    Former rejects may have been `picked` for being odd. So they count only as often as a fair sample would hold them.
    """
    rate, kept, samples = family.config.false_reject, product.kept, product.samples
    surplus = [image for image in images.values() if image in picked][round((len(images) - len(picked)) * rate) :]
    fair = {serial: image for serial, image in images.items() if image not in surplus}
    for pool in pools(family, [*fair.values()], [*fair]):
        kept = sampled(kept, evidence_of(family, product, pool), family.config.calibration_images + _SCREENED)
        samples = sampled(samples, {name: pool[name] for name in ("frame", "serial")}, _SAMPLES)
    return replace(product, kept=kept, samples=samples)


def evidence_of(family: LearnedFamily, product: LearnedProduct, pool: Tensors) -> Tensors:
    evidence = {"serial": pool["serial"]}
    for name in family.config.readers:
        evidence |= prefixed(family.branches[name].evidence(scope(product.stores, name), for_branch(pool, name)), name)
    return evidence


def enrol(family: LearnedFamily, product: LearnedProduct, images: Images, set_aside: list[int]) -> LearnedProduct:
    """Without the images that are set aside, and with the others' number, shapes, poses and fingerprints."""
    product = product.without(torch.tensor(set_aside, device=family.device))
    good = [image for serial, image in images.items() if serial not in set_aside]
    if locator := family.geometry.locator:
        scenes = [*dict.fromkeys(image.scene for image in good if image.scene)]
        family.geometry = family.geometry.model_copy(update={"locator": faults.admitting(locator, scenes)})
    aspects = [*product.aspect.tolist(), *(image.aspect for image in good)]
    return replace(
        product,
        images=product.images + len(good),
        next_serial=max(images) + 1,
        aspect=torch.tensor([min(aspects), max(aspects)]),
        thumbnail=product.thumbnail if product.images else torch.tensor(np.mean([e.thumbnail for e in good], axis=0)),
        fingerprints=torch.from_numpy(np.vstack([product.marks, *(image.fingerprint for image in good)])),
        kept=take(product.kept, slice(family.config.calibration_images)),
    )


def set_limit(family: LearnedFamily, product: LearnedProduct, raw: np.ndarray) -> LearnedProduct:
    """Calibrated on the (images, branches) held-out scores of its kept images. A taught branch gets no weight."""
    config = family.config
    weights = np.array([each.weight * (name in config.readers) for name, each in config.branches.items()])
    if not family.geometry.locator:  # where a feature lies means something only on a part that was found
        weights *= [each.kind != "layout" for each in config.branches.values()]
    if product.calibration:  # a stored product may have weights of its own
        weights = np.where([name in config.readers for name in config.branches], product.calibration.weight, weights)
    set_aside = 1 - product.images / product.next_serial if product.next_serial else 0
    calibration = calibrate(
        raw, family.floors, weights, config.fusion, config.false_reject / family.geometry.pieces, set_aside
    )
    return replace(product, calibration=calibration, scores=torch.tensor(calibration.score(raw, config.fusion.p)))


def review_counts(families: Sequence[LearnedFamily]) -> None:
    """Say what the good images hold of each thing that is counted, and fail on one that they never show."""
    if not (counting := (family := families[0]).config.counting):
        return
    counts = {name: family.counts(product) for name, product in family.products.items()}
    for concept in counting.concepts:
        if not any(each[concept.name].any() for each in counts.values()):
            advice = "check its box" if concept.image else "try other words, or mark an example with NAME=IMAGE:X,Y,W,H"
            raise NcedgeError(f"{concept.name!r} was not found in the good images; {advice}")
    for product in family.summary().products:
        for name, seen in counts[product.name].items():
            usual, varies = seen.mean().round(), name not in product.steady_counts
            tally = f"{usual:.0f} × {name}, in {(seen == usual).sum()} of {len(seen)} images"
            log.info("%s: %s%s", product.name, tally, "; it varies, so a miscount only raises the score" * varies)
