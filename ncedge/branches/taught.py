"""What marked defects look like, among the patches that each memory finds oddest. All that it learns is state."""

from collections.abc import Iterator

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from ncedge.formats.bundle import BranchInfo
from ncedge.formats.products import MAX_DEFECTS
from ncedge.models.branch import Branch, Placement
from ncedge.models.encoders import Features, unit
from ncedge.models.tensors import Tensors, prefixed, scope, take
from ncedge.settings.branches import TaughtSettings

_FOLDS = 5
_PENALTY = 0.01  # on the squared weights, where whitened patches have a length of about 1
_ODDNESS = 0.15  # the spread of a patch's distance from its memory, beside that length
_POSITIVES = 3  # times the memory's window: the oddest patches of a place, which are taken to show its defect
_FADE = 0.15  # a patch whose distance is this share below those of the oddest counts for nothing
_ALIKE = 1 / 3  # the cosine from which a defect is of a kind


class Taught(Branch):
    """For each memory before it, a logistic regression tells the defects' patches from the good images' oddest.

    Its raw score is in standard deviations above the median good image. Its output `likeness` says, for each example,
    how far a frame is like that example's kind. No step is a hard choice, which rounding could tip.
    """

    floor = 0.1
    config: TaughtSettings

    def __init__(self, config: TaughtSettings, placement: Placement) -> None:
        super().__init__(config, placement)
        self.sources = {name: each for name, each in placement.earlier.items() if each.oddest_width}

    def info(self, name: str) -> BranchInfo:
        return super().info(name).model_copy(update={"outputs": ("likeness",) * bool(self.sources)})

    def embed(self, features: Features) -> Tensors:
        return {}

    def forward(self, embedding: Tensors, state: Tensors) -> Tensors:
        """In place of an embedding, it reads the `patches` (N, L, D) and `distances` (N, L) of its sources."""
        if not self.sources:
            return {"raw": state["nothing"]}
        cells = {name: self._cells(name, scope(embedding, name), scope(state, name)) for name in self.sources}
        raw, grid = self._raw(cells), max(each.grid for each in self.sources.values())
        layers = [each.unflatten(1, (1, *self.sources[name].grid)) for name, each in cells.items()]
        layers = [each if each.shape[2:] == grid else F.interpolate(each, grid, mode="bilinear") for each in layers]
        raw_map = torch.minimum(torch.cat(layers, dim=1).amax(1), raw[:, None, None])
        return {"raw": raw, "raw_map": raw_map, "likeness": self._likeness(embedding, state)}

    def held_out(self, store: Tensors, kept: Tensors, evidence: Tensors) -> Tensors:
        """Held out only for images that it has not learned. `learn` gives the scores of the others."""
        if not self.sources:
            return {"raw": torch.zeros_like(evidence["serial"]).float()}
        state = take(self.state(store, kept), None)
        cells = {name: self._cells(name, scope(evidence, name), scope(state, name)) for name in self.sources}
        return {"raw": self._raw(cells), "likeness": self._likeness(evidence, state)}

    def state(self, store: Tensors, kept: Tensors) -> Tensors:
        shapes: dict[str, tuple[int, ...]] = {}
        for name, source in self.sources.items():
            width = source.oddest_width
            shapes |= {f"{name}.weights": (width + 2,), f"{name}.centre": (width,), f"{name}.whitening": (width, width)}
        widths = sum(source.oddest_width for source in self.sources.values())
        shapes |= {"kinds": (MAX_DEFECTS, widths)} if self.sources else {"nothing": ()}
        return {name: store.get(name, self.watched.new_zeros(shape)) for name, shape in shapes.items()}

    def learn(self, store: Tensors, embedding: Tensors) -> Tensors:
        """It learns only from `training.teaching`, which gives it the sources' oddest patches under three prefixes.

        They are those of the `good` images, of the `bad` ones, and of the `marked` place in each of those. An example
        has the number of its `image`, and of its `kind` or −1. The store also gets the raw scores of the good and the
        bad images, each `left_out`, unless there is only one bad image.
        """
        good, bad, marked = (scope(embedding, name) for name in ("good", "bad", "marked"))
        if not (marked and self.sources):
            return store
        store, left_out = {}, []
        for name in self.sources:
            centre, whitening = self._whitening(good[f"{name}.patches"])
            store |= prefixed({"centre": centre, "whitening": whitening}, name)
            if marked["image"].any():
                store[f"{name}.weights"], scores = self._cross_fitted(name, good, bad, marked)
                left_out.append(scores)
        same = (marked["kind"][:, None] == marked["kind"]) & (marked["kind"] >= 0)
        kinds = unit(same.float() @ self._looks(marked, take(store, None)))
        store["kinds"] = F.pad(kinds, (0, 0, 0, MAX_DEFECTS - len(kinds)))
        return store | ({"left_out": torch.stack(left_out).amax(0)} if left_out else {})

    def _cells(self, name: str, found: Tensors, state: Tensors) -> Tensor:
        """(N, L) scores. Only the oddest patches count, because the good images' others were not kept to compare."""
        distances = found["distances"]
        least = distances.topk(max(1, self.sources[name].oddest_count // 3)).values[:, -1:]
        fade = (1 + (distances / (least + 1e-6) - 1) / _FADE).clamp(0, 1)
        return fade * _leanings(found, state["weights"]).relu()

    def _raw(self, cells: Tensors) -> Tensor:
        return torch.stack([self._pool(name, each) for name, each in cells.items()], dim=1).amax(1)

    def _pool(self, name: str, cells: Tensor) -> Tensor:
        return cells.topk(min(self.sources[name].window, cells.shape[1])).values.mean(1)

    def _looks(self, found: Tensors, state: Tensors) -> Tensor:
        """(N, ΣD) unit vectors: what the oddest patches of each frame are like, beside those of good images."""
        looks = []
        for name, source in self.sources.items():
            distances = found[f"{name}.distances"]
            shares = (distances - distances.topk(source.oddest_count).values[:, -1:]).relu()[:, None]
            mean = shares @ found[f"{name}.patches"] / (shares.sum(2, keepdim=True) + 1e-6)
            looks.append(unit((mean - state[f"{name}.centre"][:, None]) @ state[f"{name}.whitening"]))
        return unit(torch.cat(looks, dim=2))[:, 0]

    def _likeness(self, found: Tensors, state: Tensors) -> Tensor:
        return (self._looks(found, state)[:, None] * state["kinds"]).sum(2) - _ALIKE

    def _whitening(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The (D,) centre of (N, k, D) patches, and a (D, D) matrix that evens their spread, at a length of 1."""
        variances, axes = torch.linalg.eigh(torch.atleast_2d(patches.flatten(0, 1).T.cov()))
        shrunk = (variances := variances.clamp(min=1e-12)) + self.config.ridge * variances.mean()
        return patches.mean((0, 1)), (axes / (shrunk * (variances / shrunk).sum()).sqrt()).contiguous()

    def _cross_fitted(self, name: str, *rows: Tensors) -> tuple[Tensor, Tensor]:
        """The mean of the folds' weights, and the score of each image under those that it had no share in."""
        good, bad, marked = (scope(each, name) for each in rows)
        fits = [
            (self._fit(name, take(good, ~own_good), take(marked, ~own_bad)), own_good, own_bad)
            for own_good, own_bad in _folds(rows[0]["serial"], rows[2]["image"])
        ]
        usual = torch.cat([self._pool(name, _leanings(take(good, own), weights[None])) for weights, own, _ in fits])
        every = torch.stack([weights for weights, _, _ in fits])
        every[:, -1] -= usual.median()
        every /= usual.std() + 1e-6
        scores = [each["distances"].new_zeros(len(each["distances"])) for each in (good, bad)]
        for weights, (_, *owns) in zip(every, fits, strict=True):
            for score, found, own in zip(scores, (good, bad), owns, strict=True):
                score[own] = self._pool(name, self._cells(name, take(found, own), {"weights": weights[None]}))
        return every.mean(0), torch.cat(scores)

    def _fit(self, name: str, good: Tensors, marked: Tensors) -> Tensor:
        """(D + 2,) weights of a patch, of the logarithm of its distance, and of 1. Each example counts alike."""
        marked = {key: marked[key][:, : _POSITIVES * self.sources[name].window] for key in ("patches", "distances")}
        (centre, whitening), logs = self._whitening(good["patches"]), _logs(good)
        centre = torch.cat([centre, logs.mean()[None]])
        scale = torch.block_diag(whitening, _ODDNESS / (logs.std() + 1e-3))
        points = torch.cat([torch.cat([x["patches"], _logs(x)[..., None]], 2).flatten(0, 1) for x in (good, marked)])
        inside = marked["distances"] > 0
        shares = [torch.ones_like(logs) / logs.numel(), inside / inside.sum(1, keepdim=True).clamp(min=1) / len(inside)]
        regression = LogisticRegression(C=1 / _PENALTY).fit(
            ((points - centre) @ scale).cpu().numpy(),
            [0] * logs.numel() + [1] * inside.numel(),
            torch.cat([each.flatten() for each in shares]).cpu().numpy(),
        )
        weights = scale @ scale.new_tensor(regression.coef_[0])
        return torch.cat([weights, float(regression.intercept_[0]) - (centre @ weights)[None]])


def _leanings(found: Tensors, weights: Tensor) -> Tensor:
    """(N, L): how far each patch lies towards the defects, under (N, D + 2) weights."""
    return (found["patches"] @ weights[:, :-2, None])[..., 0] + _logs(found) * weights[:, -2:-1] + weights[:, -1:]


def _logs(found: Tensors) -> Tensor:
    return (found["distances"] + 0.01).log()


def _folds(serials: Tensor, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Which good images and which examples each fold leaves out. Good images that came together share a fold."""
    good = serials.argsort().argsort() * _FOLDS // len(serials)
    for fold in range(_FOLDS):
        yield good == fold, images % _FOLDS == fold
