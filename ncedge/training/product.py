"""Everything learned about one product."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor

from ncedge.calibration.limits import Calibration
from ncedge.imaging import fingerprints
from ncedge.models.tensors import Tensors, prefixed, scope, take
from ncedge.settings.config import Config

_RADIUS = 1.5  # times the widest gap between its exemplars
_NO_RADIUS = 4.0  # beyond any cosine distance
_NOTHING = torch.empty(0, dtype=torch.uint8)  # joins rows of any shape


@dataclass(frozen=True)
class LearnedProduct:
    """The settings bound the size of all but its fingerprints. A new product has only a name."""

    name: str
    kinds: tuple[str, ...] = ()  # of its `defects`, or ""
    images: int = 0  # that were learned
    next_serial: int = 0
    exemplars: Tensor = _NOTHING  # (at most 64, D) descriptors by which it is recognised
    fingerprints: Tensor = _NOTHING  # (images, 1024)
    aspect: Tensor = _NOTHING  # the least and greatest width / height
    thumbnail: Tensor = _NOTHING  # (27,) its usual colours
    defects: Tensor = _NOTHING  # (N, H, W, 3) frames of bad parts
    places: Tensor = _NOTHING  # (N, H, W) bool: where each defect is, or nowhere if that is not known
    scores: Tensor = _NOTHING  # of the `kept` images, with the limit at 1
    level: Tensor = _NOTHING  # () the median of the map on a good part
    samples: Tensors = field(default_factory=dict)  # the `frame` and `serial` of a few images
    kept: Tensors = field(default_factory=dict)  # the `serial` and each branch's evidence of those that set the limit
    stores: Tensors = field(default_factory=dict)  # each branch's own
    calibration: Calibration | None = None

    def distance(self, descriptors: Tensor) -> Tensor:
        """(N,) cosine distances to the nearest exemplar."""
        return 1 - (descriptors @ self.exemplars.T).amax(1)

    def radius(self, config: Config) -> Tensor:
        """The distance at which a frame is something else."""
        if not config.product_distance:
            return self.exemplars.new_tensor(_NO_RADIUS)
        distinct = self.exemplars.unique(dim=0)
        gaps = (1 - distinct @ distinct.T).fill_diagonal_(torch.inf).amin(1).nan_to_num(posinf=0)
        return (_RADIUS * gaps.max()).clamp(min=config.unknown_distance or config.product_distance)

    @property
    def marks(self) -> Tensor:
        return self.fingerprints.cpu().view(-1, fingerprints.SIZE)

    def without(self, serials: Tensor) -> "LearnedProduct":
        """With some images taken out of its memories and its limit."""
        stores = dict(self.stores)
        for name in [key.removesuffix("serials") for key in stores if key.endswith(".serials")]:
            others = ~torch.isin(stores[f"{name}serials"], serials)
            stores |= {name + key: stores[name + key][others] for key in ("rows", "serials")}
        samples, kept = (take(rows, ~torch.isin(rows["serial"], serials)) for rows in (self.samples, self.kept))
        return replace(self, stores=stores, samples=samples, kept=kept)

    def tensors(self) -> Tensors:
        """As a model's file holds it. Its name and kinds are in the manifest."""
        assert self.calibration
        flat: Tensors = {}
        for name, value in list(vars(self).items())[2:]:
            group = vars(value) if value is self.calibration else value
            flat |= prefixed(group, name) if isinstance(group, dict) else {name: group}
        return {name: torch.as_tensor(value).cpu().contiguous().clone() for name, value in flat.items()}

    @classmethod
    def from_tensors(cls, name: str, kinds: tuple[str, ...], flat: Tensors) -> "LearnedProduct":
        found: dict[str, Any] = {each.name: flat.get(each.name, scope(flat, each.name)) for each in fields(cls)}
        found = {key: value for key, value in found.items() if isinstance(value, Tensor) or value}
        calibration = Calibration(**{key: value.cpu().numpy() for key, value in scope(flat, "calibration").items()})
        found |= {key: int(flat[key]) for key in ("images", "next_serial")}
        if len(defects := found.get("defects", _NOTHING)) and "places" not in found:  # stored without places or names
            found["places"], kinds = torch.zeros_like(defects[..., 0], dtype=torch.bool), ("",) * len(defects)
        return replace(cls(name, kinds, **found), calibration=calibration)
