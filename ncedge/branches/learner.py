"""How a branch learns. A learner keeps a product's tensors in the `store` that it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ncedge.branches.origins import LeaveOut
from ncedge.formats.products import Geometry
from ncedge.models.tensors import Tensors


@dataclass(frozen=True)
class Tools:
    """What training lends a learner. Frames are uint8 RGB, at the model's input size."""

    geometry: Geometry
    embed: Callable[[np.ndarray], Tensors]  # this branch's embedding of (N, H, W, 3) frames
    damage: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # a synthetic defect on one frame


class Learner(ABC):
    """`evidence` is the little that must be kept of an image to score it again later.

    It has one row per image, and its entry `origin` says which image that was.
    """

    def __init__(self) -> None:
        self.shared: Tensors = {}  # what is learned across products; stored with the model

    def lighten(self, embedding: Tensors) -> Tensors:
        """An embedding with no more precision than learning needs, since many are held at once."""
        return embedding

    def observe(self, frames: np.ndarray, embedding: Tensors) -> None:  # noqa: B027
        """See the next frames in stream order, before their product is known."""

    def finish(self) -> None:  # noqa: B027
        """The stream has ended."""

    def review(self, calibration_sets: Mapping[str, Tensors]) -> None:  # noqa: B027
        """Tell the user what a new model learned of each product, or raise if that cannot work."""

    def forget(self, store: Tensors, serials: Tensor) -> None:  # noqa: B027
        """Take the images with these places in the product's stream out of a store."""

    def distrust(self, store: Tensors, serials: Tensor, usual: float) -> None:
        """Forget what makes these images score above the `usual` raw score."""
        self.forget(store, serials)

    def oddest(self, store: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        """The oddest patches that the branch would show of these images, had related ones not been learned."""
        raise NotImplementedError

    def study(self, good: Tensors, defective: Tensors) -> Tensors:
        """For a branch that `learns_defects`: its store, from the `oddest` patches of each earlier branch."""
        raise NotImplementedError

    def steady_counts(self, calibration_set: Tensors) -> tuple[str, ...]:
        """The things of which a product's good images all hold the same number."""
        return ()

    @abstractmethod
    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        """Take in some images of one product and return their evidence."""

    @abstractmethod
    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        """(N,) raw scores of evidence or whole embeddings, as if related images had not been learned.

        `calibration_set` is the evidence of the product's calibration images.
        """

    @abstractmethod
    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        """The branch's graph inputs for one product, in shapes that depend on the settings alone."""
