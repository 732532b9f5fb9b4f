"""How a branch learns. A learner keeps a product's tensors in the `store` that it is handed."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from ncedge.models.tensors import Tensors
from ncedge.training.origins import Kinship


class Learner(ABC):
    """`evidence` is the little that must be kept of an image to score it again later.

    It has one row per image, and its entry `origin` says which image that was.
    """

    def __init__(self) -> None:
        self.shared: Tensors = {}  # what is learned across products; stored with the model

    def observe(self, frames: np.ndarray, embedding: Tensors) -> None:  # noqa: B027
        """See the next frames in stream order, before their product is known."""

    def finish(self) -> None:  # noqa: B027
        """The stream has ended."""

    @abstractmethod
    def learn(self, store: Tensors, embedding: Tensors, kinship: Kinship) -> Tensors:
        """Take in some images of one product and return their evidence."""

    @abstractmethod
    def held_out(self, store: Tensors, ledger: Tensors, evidence: Tensors, kinship: Kinship) -> Tensor:
        """(N,) raw scores of evidence or whole embeddings, as if related images had not been learned.

        `ledger` is the evidence of the product's calibration images.
        """

    @abstractmethod
    def state(self, store: Tensors, ledger: Tensors) -> Tensors:
        """The branch's graph inputs for one product, in shapes that depend on the settings alone."""
