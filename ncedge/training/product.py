"""Everything learned about one product, in a size that the settings bound."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ncedge.branches.learner import Learner
from ncedge.branches.origins import LeaveOut, from_others, origins_of
from ncedge.calibration.limits import Calibration, calibrate
from ncedge.formats.products import Product, rounded_scores
from ncedge.imaging.presence import learn_presence
from ncedge.imaging.vitals import baseline, vitals
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tensors import Tensors, concatenate, pad_rows, prefixed, scope, take
from ncedge.training.config import Config

FOUNDERS = 5  # similar images that make a new product
EXEMPLARS = 64  # descriptors by which it is recognised
SAMPLES = 16  # whole frames, for probes and for choosing branches
_MISTAKEN = 0.3  # of the false-reject rate, at most
_FEW = 12  # images
_RADIUS = 1.5  # times the widest gap between its exemplars
_LOOKALIKE = 1.25  # radii
_NO_RADIUS = 4.0  # beyond any cosine distance


class ProductMemory:
    """Its tensors, by prefix:

    `calibration_set.` evidence of a random sample of its images, on which it is calibrated;
    `samples.` a smaller sample of whole frames; `defects.` frames of bad parts, and `untaught_weight` the branches'
    weights before those were learned; `store.<branch>.` each learner's own;
    `calibration.` as the graph takes it; and `scores` (the calibration set's), `exemplars`, `images` (all that came),
    `forgotten` (how many of those), `aspect` and `thumbnail`.
    """

    def __init__(self, config: Config, learners: Mapping[str, Learner], tensors: Tensors) -> None:
        self.config, self.learners, self.tensors = config, learners, tensors

    @property
    def images(self) -> int:
        return int(self.tensors.get("images", 0))

    @property
    def false_reject(self) -> float:
        """The rate for the limit. Images that were set aside may be good parts, so they use up some of it."""
        forgotten = int(self.tensors.get("forgotten", 0)) / max(1, self.images)
        return self.config.false_reject - min(forgotten, _MISTAKEN * self.config.false_reject)

    def distance(self, descriptors: Tensor) -> Tensor:
        """(N,) cosine distances to the nearest exemplar."""
        return 1 - (descriptors @ self.tensors["exemplars"].T).amax(1)

    def radius(self) -> Tensor:
        return radius(self.tensors["exemplars"], self.config)

    def resembles(self, descriptors: Tensor) -> bool:
        """Whether a station might take one of these frames for this product."""
        return bool(self.distance(descriptors).min() <= _LOOKALIKE * self.radius())

    def remember_look(self, descriptors: Tensor) -> None:
        looks = torch.cat([self.tensors.get("exemplars", descriptors[:0]), descriptors])
        self.tensors["exemplars"] = looks[greedy_coreset(looks, EXEMPLARS)]

    def learn(self, images: Tensors) -> Tensors:
        """Learn from embeddings, with what `Encoded` adds, and with three marks.

        They are the image's `serial`, whether the row `stands` for its image among turned copies, and whether it
        `calibrates`.

        Returns:
            The evidence of the images that do not calibrate or that the calibration set has no room for, new or old.
        """
        count, device = len(images["frame"]), images["frame"].device
        origin = origins_of(images["serial"], images["descriptor"], images["fingerprint"])
        calibration_set = scope(self.tensors, "calibration_set")
        leave_out = LeaveOut(torch.cat([calibration_set.get("origin", origin[:0]), origin]))
        # Keeping the images with the highest random priorities keeps a uniform sample of any stream.
        evidence = {"origin": origin, "priority": torch.rand(count).to(device)}
        for name, learner in self.learners.items():
            store = scope(self.tensors, f"store.{name}")
            evidence |= prefixed(learner.learn(store, _for_branch(images | evidence, name), leave_out), name)
            self.tensors |= prefixed(store, f"store.{name}")

        aspects = torch.cat([self.tensors.get("aspect", images["aspect"]), images["aspect"]])
        self.tensors |= {"images": images["serial"].max().cpu() + 1, "aspect": torch.stack(aspects.aminmax())}
        self.tensors.setdefault("thumbnail", images["thumbnail"].mean(0))
        samples = {"frame": images["frame"], "origin": origin, "priority": evidence["priority"]}
        self._sample("samples", take(samples, images["calibrates"]), SAMPLES)
        evicted = self._sample("calibration_set", take(evidence, images["calibrates"]), self.config.calibration_images)
        return concatenate([evicted, take(evidence, images["stands"] & ~images["calibrates"])])

    def forget(self, serials: Sequence[int]) -> None:
        """Take some images out of the memories and the limit."""
        unwanted = torch.tensor(serials)
        for name, learner in self.learners.items():
            learner.forget(store := scope(self.tensors, f"store.{name}"), unwanted)
            self.tensors |= prefixed(store, f"store.{name}")
        for prefix in ("samples", "calibration_set"):
            rows = scope(self.tensors, prefix)
            self.tensors |= prefixed(take(rows, from_others(rows["origin"], unwanted)), prefix)
        self.tensors["forgotten"] = torch.tensor(int(self.tensors.get("forgotten", 0)) + len(serials))

    def distrust(self, serials: Sequence[int], usual: np.ndarray) -> None:
        """Forget what lifts some images above the (branches,) `usual` raw scores. They still count for the limit."""
        for (name, learner), level in zip(self.learners.items(), usual, strict=True):
            learner.distrust(store := scope(self.tensors, f"store.{name}"), torch.tensor(serials), float(level))
            self.tensors |= prefixed(store, f"store.{name}")

    def _sample(self, prefix: str, new: Tensors, capacity: int) -> Tensors:
        merged = concatenate([scope(self.tensors, prefix), new])
        order = merged["priority"].argsort(descending=True)
        self.tensors |= prefixed(take(merged, order[:capacity]), prefix)
        return take(merged, order[capacity:])

    def held_out(self, evidence: Tensors) -> np.ndarray:
        """(N, branches) raw scores, as if each image and its relatives had not been learned."""
        calibration_set = scope(self.tensors, "calibration_set")
        scores = [
            learner.held_out(
                scope(self.tensors, f"store.{name}"),
                _for_branch(calibration_set, name),
                _for_branch(evidence, name),
                LeaveOut(calibration_set["origin"]),
            )
            for name, learner in self.learners.items()
        ]
        return torch.stack(scores, dim=1).double().cpu().numpy()

    def oddest(self, evidence: Tensors, branches: Iterable[str]) -> Tensors:
        """The oddest patches that these branches would find, as if related images had not been learned."""
        leave_out = LeaveOut(self.tensors["calibration_set.origin"])
        return {
            name: self.learners[name].oddest(
                scope(self.tensors, f"store.{name}"), _for_branch(evidence, name), leave_out
            )
            for name in branches
        }

    def calibrate(self, raw: np.ndarray, floors: np.ndarray, weights: np.ndarray) -> None:
        # The limit of a few images is extrapolated from the gap between the highest two, which a copy would close.
        originals = LeaveOut(self.tensors["calibration_set.origin"]).originals().cpu().numpy()
        distinct = raw[originals] if len(raw) <= _FEW and originals.sum() >= 2 else raw
        calibration = calibrate(distinct, floors, weights, self.config.fusion, self.false_reject)
        device = self.tensors["exemplars"].device
        self.tensors |= {name: torch.tensor(array, device=device) for name, array in calibration.tensors().items()}
        self.tensors["scores"] = torch.tensor(calibration.score(raw, self.config.fusion.p))

    def untaught_weights(self) -> np.ndarray:
        return self.tensors.get("untaught_weight", self.tensors["calibration.weight"]).cpu().numpy()

    def calibration(self) -> Calibration | None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in scope(self.tensors, "calibration").items()}
        return Calibration(**arrays) if arrays else None

    def state(self) -> Tensors:
        """This product's entry in each of the graph's inputs."""
        exemplars, calibration_set = self.tensors["exemplars"], scope(self.tensors, "calibration_set")
        state = prefixed(scope(self.tensors, "calibration"), "calibration")
        state["product.exemplars"] = pad_rows(exemplars, EXEMPLARS)
        state["product.radius"] = self.radius()
        for name, learner in self.learners.items():
            state |= prefixed(
                learner.state(scope(self.tensors, f"store.{name}"), _for_branch(calibration_set, name)), name
            )
        return state

    def summary(self, name: str) -> Product:
        calibration_set = scope(self.tensors, "calibration_set")
        steady = (learner.steady_counts(scope(calibration_set, key)) for key, learner in self.learners.items())
        return Product(
            steady_counts=tuple(chain.from_iterable(steady)),
            name=name,
            images=self.images - int(self.tensors.get("forgotten", 0)),
            calibration_images=len(self.tensors["calibration_set.priority"]),
            false_reject=self.config.false_reject,
            thumbnail=self.tensors.get("thumbnail", torch.empty(0)).round().int().tolist(),
            presence=learn_presence(self.tensors["samples.frame"].cpu().numpy()) if self.config.require_part else None,
            good_scores=rounded_scores(self.tensors["scores"].tolist()),
            aspect=self.tensors["aspect"].tolist(),
            baseline=baseline(
                map(vitals, self.tensors["samples.frame"].cpu().numpy()), self.tensors["scores"].cpu().numpy()
            ),
        )


def radius(exemplars: Tensor, config: Config) -> Tensor:
    """The cosine distance from all of a product's (N, D) exemplars at which a frame is something else."""
    if not config.product_distance:
        return exemplars.new_tensor(_NO_RADIUS)
    distinct = exemplars.unique(dim=0)
    gaps = (1 - distinct @ distinct.T).fill_diagonal_(torch.inf).amin(1).nan_to_num(posinf=0)
    return (_RADIUS * gaps.max()).clamp(min=config.product_distance)


def _for_branch(tensors: Tensors, branch: str) -> Tensors:
    return scope(tensors, branch) | {name: tensors[name] for name in ("origin", "frame") if name in tensors}


def graph_state(products: Sequence[ProductMemory]) -> Tensors:
    """The graph's inputs other than the image, in the order of their names."""
    states = [product.state() for product in products]
    return {name: torch.stack([state[name] for state in states]) for name in sorted(states[0])}
