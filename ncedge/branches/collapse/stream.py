"""Learning NC-TFAD's projection: one pass and no task boundary. It knows nothing of products."""

import math

import torch
from torch import Tensor

from ncedge.branches.collapse.losses import total_loss
from ncedge.models.encoders import unit
from ncedge.models.tensors import Tensors, concatenate, prefixed, sampled, scope, take
from ncedge.settings.branches import CollapseSettings

FOLDS = 4


def simplex_etf(dimensions: int, classes: int = 2) -> Tensor:
    """(classes, dimensions) unit prototypes as far apart as they can be (Eq. 1)."""
    orthonormal = torch.linalg.qr(torch.randn(dimensions, classes)).Q
    return (math.sqrt(classes / (classes - 1)) * orthonormal @ (torch.eye(classes) - 1 / classes)).T


def learn_stream(shared: Tensors, pairs: Tensor, config: CollapseSettings) -> None:
    """One pass over (N, 2, d) class tokens of good frames and their damaged twins.

    Beside the projection, a copy for each fold learns all images but that fold's, which it can then score as new ones.
    """
    _start(shared, pairs[:, 0], config)
    copies = [dict(without_fold(shared, fold)) for fold in range(FOLDS)]
    for batch in pairs.split(config.batch // 2):
        learn_batch(shared, batch[:, 0], batch[:, 1], config)
        for fold, copy in enumerate(copies):
            if len(others := batch[fold_of(batch[:, 0]) != fold]):
                learn_batch(copy, others[:, 0], others[:, 1], config)
    for each in (shared, *copies):
        rehearse(each, config)
    for fold, copy in enumerate(copies):
        shared |= prefixed(copy, f"without{fold}")


def fold_of(tokens: Tensor) -> Tensor:
    """(N,) folds, from the last digits of (N, d) class tokens, which are as good as random."""
    return (tokens.float().contiguous().view(torch.int32) % 251).sum(1) % FOLDS


def without_fold(shared: Tensors, fold: int) -> Tensors:
    """The copy that has not learned a fold. Until there is one, it is the projection itself."""
    own = {name: each.clone() for name, each in shared.items() if name.startswith(("projection", "etf", "adam."))}
    return scope(shared, f"without{fold}") or own


def learn_batch(shared: Tensors, normal: Tensor, damaged: Tensor, config: CollapseSettings) -> None:
    """One Adam step of the projection, on (N, d) class tokens of good frames and their damaged twins."""
    pairs = {"normal": normal, "damaged": damaged}
    if config.replay:  # earlier pairs are added, so that a batch mixes products
        kept = scope(shared, "replay")
        shared |= prefixed(sampled(kept, pairs, config.replay), "replay")
        pairs = concatenate([pairs, take(kept, torch.randperm(len(kept.get("normal", ())))[: config.batch // 2])])
    _descend(shared, pairs["normal"], pairs["damaged"], config)


def rehearse(shared: Tensors, config: CollapseSettings) -> None:
    """Learn the kept pairs once more, or the products that came first would count for most."""
    if kept := scope(shared, "replay"):
        for rows in torch.randperm(len(kept["normal"])).split(config.batch // 2):
            _descend(shared, kept["normal"][rows], kept["damaged"][rows], config)


def _start(shared: Tensors, tokens: Tensor, config: CollapseSettings) -> None:
    if "projection" not in shared:
        dimensions = tokens.shape[1]
        # Near zero: a stream gives few, small steps, which could not outweigh a usual random start.
        shared["projection"] = (config.initial_scale * torch.randn(dimensions, dimensions)).to(tokens.device)
        shared["etf"] = simplex_etf(dimensions).contiguous().to(tokens.device)


def _descend(shared: Tensors, normal: Tensor, damaged: Tensor, config: CollapseSettings) -> None:
    _start(shared, normal, config)
    projection = shared["projection"].clone().requires_grad_()
    optimiser = torch.optim.Adam([projection], config.learning_rate, weight_decay=config.weight_decay)
    if moments := scope(shared, "adam"):
        optimiser.state[projection] = moments | {"step": moments["step"].cpu()}
    labels = torch.tensor([0] * len(normal) + [1] * len(damaged), device=normal.device)
    with torch.enable_grad():
        total_loss(unit(torch.cat([normal, damaged]) @ projection), labels, shared["etf"], config).backward()
    optimiser.step()
    shared |= {"projection": projection.detach(), **prefixed(optimiser.state[projection], "adam")}
