"""NC-TFAD: a class token against two fixed prototypes, and the localisation map."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncedge.branches.collapse.stream import FOLDS, fold_of, learn_stream, without_fold
from ncedge.imaging.synthetic import damage
from ncedge.models.branch import Branch, Embed
from ncedge.models.encoders import Features, unit
from ncedge.models.tensors import Tensors, pad_rows, sampled, take
from ncedge.settings.branches import CollapseSettings

_MAP_CELL = 4  # input pixels; the map is smooth at this scale, and the region filter stays cheap
_MAP_LIMIT = 0.5  # the value at q95 under full attention, which becomes 1
_RESERVOIR = 4  # times the patches that are clustered; q95 is taken over all of them


class Collapse(Branch):
    floor = 0.01
    config: CollapseSettings

    def embed(self, features: Features) -> Tensors:
        assert features.attention is not None
        patches = features.patches(self.config.depths, self.grid)
        return {"summary": features.summary, "patches": patches, "attention": features.attention}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        return {
            "raw": self.confidence(embedding["summary"], state),
            "map": self.localise(embedding, state) / _MAP_LIMIT,
        }

    @staticmethod
    def confidence(summary: Tensor, state: Tensors) -> Tensor:
        """(N,) softmax share of the anomalous prototype (Eq. 3 and 4)."""
        embedded = unit(summary[:, None] @ state["projection"])
        return (embedded * state["etf"]).sum(2).softmax(1)[:, 1]

    def localise(self, embedding: Tensors, state: Tensors) -> Tensor:
        """(N, H / 4, W / 4) map from 0 to about 1 (Eq. 22 to 26)."""
        config = self.config
        deviation = 1 - (embedding["patches"] @ state["prototypes"].transpose(1, 2)).amax(2)
        response = torch.sigmoid((deviation - state["q95"][:, None]) / config.map_temperature) * self.watched
        attention = embedding["attention"] / embedding["attention"].amax((1, 2), keepdim=True)
        response, attention = (
            F.interpolate(cells[:, None], self.geometry.size[::-1], mode="bilinear")
            for cells in (response.unflatten(1, self.grid), attention)
        )
        precise = response * (config.attention_floor + attention).pow(config.attention_power)
        covering = F.avg_pool2d(precise, 5, 1, 2, count_include_pad=False) * attention
        return F.avg_pool2d(torch.maximum(precise, config.support * covering), _MAP_CELL)[:, 0]

    def observe(self, stream: Iterable[Tensors], embed: Embed) -> None:
        from sklearn.cluster import KMeans

        rng, tokens, sample = np.random.default_rng(int(torch.randint(2**31, ()))), [], self.config.sampled_patches
        reservoir: Tensors = {name: self.shared[name] for name in ("patches", "priority") if name in self.shared}
        for images in stream:
            twins = embed(np.stack([damage(frame, rng)[0] for frame in images["frame"].cpu().numpy()]))
            tokens.append(torch.stack([images["summary"], twins["summary"]], dim=1))
            new = {"patches": images["patches"][:, self.watched > 0].flatten(0, 1).half()}
            reservoir = sampled(reservoir, new, _RESERVOIR * sample)
        learn_stream(self.shared, torch.cat(tokens), self.config)
        patches = reservoir["patches"].float()
        clustered = pad_rows(patches, max(min(sample, len(patches)), self.config.prototypes)).cpu().numpy()
        centres = KMeans(self.config.prototypes, n_init=1, random_state=0).fit(clustered).cluster_centers_
        prototypes = unit(torch.from_numpy(centres).to(patches))
        q95 = (1 - (patches @ prototypes.T).amax(1)).quantile(0.95)
        self.shared |= reservoir | {"prototypes": prototypes, "q95": q95}

    def evidence(self, store: Tensors, embedding: Tensors) -> Tensors:
        return {"summary": embedding["summary"]}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        return _classifier(self.shared) | {name: self.shared[name] for name in ("prototypes", "q95")}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        def by_each(tokens: Tensor) -> Tensor:
            """(N, 1 + folds) confidences of the projection and its copies."""
            learners = [self.shared, *(without_fold(self.shared, fold) for fold in range(FOLDS))]
            return torch.stack([self.confidence(tokens, take(_classifier(each), None)) for each in learners], dim=1)

        # A copy's scores all lie a little higher or lower. The images that both have learned show by how much.
        known, folds = by_each(kept["summary"]), fold_of(evidence["summary"])[:, None]
        in_both = 1 - F.one_hot(fold_of(kept["summary"]), FOLDS)
        offsets = ((known[:, :1] - known[:, 1:]) * in_both).sum(0) / in_both.sum(0).clamp(min=1)
        return {"raw": (by_each(evidence["summary"])[:, 1:] + offsets).gather(1, folds)[:, 0]}


def _classifier(learned: Tensors) -> Tensors:
    return {"projection": learned["projection"] / learned["projection"].std(), "etf": learned["etf"]}
