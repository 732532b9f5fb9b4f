"""NC-TFAD's losses. Each takes (N, d) unit embeddings, (N,) labels and (classes, d) unit prototypes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.settings.branches import CollapseSettings

_EPSILON = 1e-8


def alignment(embeddings: Tensor, labels: Tensor, prototypes: Tensor) -> Tensor:
    """The NC loss. The paper does not spell it out; this is dot regression, ½(z·p − 1)²."""
    return ((embeddings * prototypes[labels]).sum(1) - 1).square().mean() / 2


def inter_class(embeddings: Tensor, labels: Tensor, prototypes: Tensor) -> Tensor:
    """Eq. 6 to 8: each class mean picks its own prototype. Zero with one class."""
    present = labels.unique()
    means = torch.stack([embeddings[labels == label].mean(0) for label in present])
    return F.cross_entropy(means @ prototypes[present].T, torch.arange(len(present), device=labels.device))


def intra_class(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Eq. 9 to 11 with ζ = 1. A class of one sample adds nothing."""
    loss = embeddings.new_zeros(())
    for label in labels.unique():
        members = embeddings[labels == label]
        if (count := len(members)) > 1:
            others = _without_diagonal(members @ members.T).exp().sum(1) / (count - 1)
            loss = loss - others.log().mean() / count
    return loss


def focal_contrastive(
    embeddings: Tensor, labels: Tensor, prototypes: Tensor, temperature: float, focus: float
) -> Tensor:
    """FNCC, Eq. 13 to 20: samples and the batch's prototypes share one softmax."""
    count = len(labels)
    present, own = labels.unique(return_inverse=True)
    logits = torch.cat([_without_diagonal(embeddings @ embeddings.T), embeddings @ prototypes[present].T], dim=1)
    log_share = (logits / temperature).log_softmax(1)

    def focal(log_p: Tensor) -> Tensor:
        return -((1 - log_p.exp()).clamp(min=_EPSILON) ** focus * log_p).sum() / max(1, len(log_p))

    positives = (labels[:, None] == labels).fill_diagonal_(False)
    pairs = log_share[:, :count][positives].clamp(min=math.log(_EPSILON))
    return focal(pairs) + focal(log_share[:, count:].gather(1, own[:, None])[:, 0])


def total_loss(embeddings: Tensor, labels: Tensor, prototypes: Tensor, config: CollapseSettings) -> Tensor:
    return (
        alignment(embeddings, labels, prototypes)
        + config.inter * inter_class(embeddings, labels, prototypes)
        + config.intra * intra_class(embeddings, labels)
        + config.contrastive * focal_contrastive(embeddings, labels, prototypes, config.temperature, config.focus)
    )


def _without_diagonal(similarities: Tensor) -> Tensor:
    diagonal = torch.eye(len(similarities), dtype=torch.bool, device=similarities.device)
    return similarities.masked_fill(diagonal, -torch.inf)
