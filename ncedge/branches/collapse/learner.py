"""Learning NC-TFAD: one pass and no task boundary. It knows nothing of products."""

import numpy as np
import torch
from torch import Tensor

from ncedge.branches.collapse.losses import total_loss
from ncedge.branches.collapse.module import Collapse, simplex_etf
from ncedge.branches.collapse.settings import CollapseSettings
from ncedge.branches.learner import Learner, Tools
from ncedge.branches.origins import LeaveOut
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors, concatenate, prefixed, scope, take

_RESERVOIR = 4  # times the patches that are clustered; q95 is taken over all of them


def _sampled(sample: Tensors, new: Tensors, capacity: int) -> Tensors:
    """A uniform sample of a whole stream, in random order: the rows with the highest random `priorities`."""
    rows = next(iter(new.values()))
    new = new | {"priorities": torch.rand(len(rows)).to(rows.device)}
    merged = {name: torch.cat([sample.get(name, value[:0]), value]) for name, value in new.items()}
    return take(merged, merged["priorities"].argsort(descending=True)[:capacity])


def _with_replay(shared: Tensors, normal: Tensor, damaged: Tensor, config: CollapseSettings) -> tuple[Tensor, Tensor]:
    """A batch with earlier pairs added, so that it mixes products. Its own pairs may be kept for later ones."""
    kept, new = scope(shared, "replay"), {"normal": normal, "damaged": damaged}
    shared |= prefixed(_sampled(kept, new, config.replay), "replay")
    drawn = take(kept, torch.randperm(len(kept.get("normal", ())))[: config.batch // 2])
    mixed = concatenate([new, drawn])
    return mixed["normal"], mixed["damaged"]


def learn_batch(shared: Tensors, normal: Tensor, damaged: Tensor, config: CollapseSettings) -> None:
    """One Adam step of the projection, on (N, d) class tokens of good frames and their damaged twins."""
    if config.replay:
        normal, damaged = _with_replay(shared, normal, damaged, config)
    _descend(shared, normal, damaged, config)


def rehearse(shared: Tensors, config: CollapseSettings) -> None:
    """Learn the kept pairs once more, or the products that came first would count for most."""
    if kept := scope(shared, "replay"):
        for rows in torch.randperm(len(kept["normal"])).split(config.batch // 2):
            _descend(shared, kept["normal"][rows], kept["damaged"][rows], config)


def _descend(shared: Tensors, normal: Tensor, damaged: Tensor, config: CollapseSettings) -> None:
    if "projection" not in shared:
        dimensions = normal.shape[1]
        # Near zero: a stream gives few, small steps, which could not outweigh a usual random start.
        shared["projection"] = (config.initial_scale * torch.randn(dimensions, dimensions)).to(normal.device)
        shared["etf"] = simplex_etf(dimensions).contiguous().to(normal.device)
    projection = shared["projection"].clone().requires_grad_()
    optimiser = torch.optim.Adam([projection], config.learning_rate, weight_decay=config.weight_decay)
    if moments := scope(shared, "adam"):
        optimiser.state[projection] = moments | {"step": moments["step"].cpu()}
    labels = torch.tensor([0] * len(normal) + [1] * len(damaged), device=normal.device)
    with torch.enable_grad():
        total_loss(unit(torch.cat([normal, damaged]) @ projection), labels, shared["etf"], config).backward()
    optimiser.step()
    shared |= {"projection": projection.detach(), **prefixed(optimiser.state[projection], "adam")}


class CollapseLearner(Learner):
    def __init__(self, branch: Collapse, tools: Tools) -> None:
        super().__init__()
        self.branch, self.config, self.tools = branch, branch.config, tools
        self._pairs: list[Tensor] = []  # (2, d) each: a frame's token, and its damaged twin's

    def observe(self, frames: np.ndarray, embedding: Tensors) -> None:
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        twins = self.tools.embed(np.stack([self.tools.damage(frame, rng) for frame in frames]))["summary"]
        for pair in torch.stack([embedding["summary"], twins], dim=1):
            self._pairs.append(pair)
            if len(self._pairs) == self.config.batch // 2:
                self._step()
        patches = embedding["patches"][:, self.branch.watched > 0].flatten(0, 1).half()
        self.shared |= _sampled(self.shared, {"patches": patches}, _RESERVOIR * self.config.sampled_patches)

    def _step(self) -> None:
        normal, damaged = torch.stack(self._pairs).unbind(1)
        learn_batch(self.shared, normal, damaged, self.config)
        self._pairs = []

    def finish(self) -> None:
        from sklearn.cluster import KMeans

        if self._pairs:
            self._step()
        rehearse(self.shared, self.config)
        patches = self.shared["patches"].float()
        clustered = patches[: self.config.sampled_patches].cpu().numpy()
        clustered = np.resize(clustered, (max(len(clustered), self.config.prototypes), clustered.shape[1]))
        centres = KMeans(self.config.prototypes, n_init=1, random_state=0).fit(clustered).cluster_centers_
        prototypes = unit(torch.from_numpy(centres).to(patches))
        self.shared |= {"prototypes": prototypes, "q95": (1 - (patches @ prototypes.T).amax(1)).quantile(0.95)}

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        return {"summary": embedding["summary"]}

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        """Not held out: an image moves the projection only once, as one of a batch."""
        if "projection" not in self.shared:
            return evidence["summary"].new_full((len(evidence["summary"]),), self.branch.floor)
        return self.branch.confidence(evidence["summary"], take(self._classifier(), None))

    def _classifier(self) -> Tensors:
        projection = self.shared["projection"]
        return {"projection": projection / projection.std(), "etf": self.shared["etf"]}

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        return self._classifier() | {name: self.shared[name] for name in ("prototypes", "q95")}
