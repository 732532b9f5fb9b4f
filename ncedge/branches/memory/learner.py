"""Learning a patch memory of fixed size from a stream."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ncedge.branches.learner import Learner
from ncedge.branches.memory.module import HARDEST, PatchMemory, coordinates
from ncedge.branches.origins import LeaveOut, from_others
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tensors import Tensors, dots, pad_rows, take

_CANDIDATES = 1500  # for the memory, of a zoomed image's patches; neighbours overlap, so little is lost
_CHUNK = 4096  # rows that are held as floats at once
_SHARED = 0.25  # of the rows may be missing from a basis that several images share
_OUT_OF_REACH = 8.0  # off a row's bias; no patch is that far from a row


class MemoryLearner(Learner):
    """An image's evidence is its hardest patches: as the memory grows, its score stays among them."""

    def __init__(self, branch: PatchMemory) -> None:
        super().__init__()
        self.branch = branch

    def lighten(self, embedding: Tensors) -> Tensors:
        return {"patches": embedding["patches"].half()}

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        patches, origins = self._watched(embedding["patches"].half()), embedding["origin"]
        _, per_image, _ = patches.shape
        offered = patches
        if self.branch.config.zoomed:
            offered = torch.stack([image[torch.randperm(per_image)[:_CANDIDATES]] for image in patches])
        rows = torch.cat([store.get("rows", patches[0, :0]), offered.flatten(0, 1)])
        row_origins = torch.cat([store.get("origins", origins[:0]), origins.repeat_interleave(offered.shape[1], 0)])
        first = int(torch.randint(len(rows), ()))
        sample = rows[:: max(1, len(rows) // self.branch.config.rows)]
        basis = take(self._searchable(sample), None)
        searched = torch.cat([coordinates(chunk[None].float(), basis)[0] for chunk in rows.split(_CHUNK)])
        kept = greedy_coreset(searched, self.branch.config.rows, first)
        store.update(rows=rows[kept], origins=row_origins[kept])

        memory = self._searchable(store["rows"])
        distances = [
            self._distances(image, memory, related)
            for image, related in zip(patches, leave_out.related(origins, store["origins"]), strict=True)
        ]
        hardest = self._hardest(torch.cat(distances))
        evidence = {"hardest": patches.take_along_dim(hardest[..., None], dim=1)}
        return evidence | {"cells": self._cells[hardest]} if self.branch.window > 1 else evidence

    def _hardest(self, distances: Tensor) -> Tensor:
        """(N, k) indices into the (N, L) distances of watched patches: the oddest, and those of the highest windows."""
        branch, priority = self.branch, distances
        if branch.window > 1:
            priority = branch.best_windows(self._on_grid(distances, self._cells))[:, self._cells]
            priority.scatter_(1, distances.topk(min(distances.shape[1], HARDEST * branch.top)).indices, torch.inf)
        return priority.topk(min(distances.shape[1], HARDEST * branch.top * branch.window**2)).indices

    def forget(self, store: Tensors, serials: Tensor) -> None:
        store |= take(store, from_others(store["origins"], serials))

    def distrust(self, store: Tensors, serials: Tensor, usual: float) -> None:
        """Their ordinary rows stay, because the coreset chose those in place of other images' patches."""
        if self.branch.window > 1:  # one cell is often farther than the usual window, so most rows would go
            return
        theirs = ~from_others(store["origins"], serials)
        distances = self._distances(store["rows"][theirs], self._searchable(store["rows"][~theirs]), theirs[~theirs])
        store |= take(store, ~theirs.masked_scatter(theirs, distances[0] > usual))

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        distances = torch.cat([each for _, _, each in self._unseen(store, evidence, leave_out)])
        if self.branch.window > 1:
            distances = self._on_grid(distances, evidence.get("cells", self._cells))
        return self.branch.pool(distances)

    def oddest(self, store: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        memory, found = self._searchable(store["rows"]), []
        for patches, related, distances in self._unseen(store, evidence, leave_out):
            state = _without(memory, related)
            found.append(self.branch.oddest(coordinates(patches[None].float(), state), distances, state)["oddest"])
        return torch.cat(found)

    def _unseen(
        self, store: Tensors, evidence: Tensors, leave_out: LeaveOut
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each image's (L, D) patches, the (R,) rows that are related to it, and its (1, L) distances to the others."""
        patches = evidence["hardest"] if "hardest" in evidence else self._watched(evidence["patches"])
        relatives = leave_out.related(evidence["origin"], store["origins"])
        found: dict[int, Tensor] = {}
        for group in _sharing_a_basis(relatives, evidence["origin"][:, 0].argsort()):
            # A basis fits the rows that it came from too well, so it is made without these images' relatives.
            memory = self._searchable(store["rows"], basis_from=~relatives[group].any(0))
            found |= {index: self._distances(patches[index], memory, relatives[index]) for index in group}
        return ((patches[index], relatives[index], found[index]) for index in sorted(found))

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        memory = self._searchable(store["rows"])
        return memory | {name: pad_rows(memory[name], self.branch.config.rows) for name in ("rows", "bias")}

    @property
    def _cells(self) -> Tensor:
        """The indices of the watched cells."""
        return self.branch.watched.nonzero()[:, 0]

    def _watched(self, patches: Tensor) -> Tensor:
        return patches if self.branch.watched.all() else patches[:, self._cells]

    def _on_grid(self, distances: Tensor, cells: Tensor) -> Tensor:
        """(N, L) with the (N, k) distances in their `cells`, and 0 elsewhere."""
        grid = distances.new_zeros(len(distances), len(self.branch.watched))
        return grid.scatter(1, cells.expand_as(distances), distances)

    def _distances(self, patches: Tensor, memory: Tensors, related: Tensor) -> Tensor:
        """(1, L) distances from an image's (L, D) patches to the nearest row that is not `related` (R,)."""
        return self.branch.distances(patches[None].float(), _without(memory, related))

    def _searchable(self, rows: Tensor, basis_from: Tensor | slice = slice(None)) -> Tensors:
        """(R, D) rows as `PatchMemory.distances` takes them. The basis is their principal components."""
        rows, dimensions = rows.float(), self.branch.config.dimensions
        memory = {"centre": rows.mean(0)}
        if dimensions and dimensions < rows.shape[1]:
            sources = rows[basis_from]
            centred = (sources - sources.mean(0)).T.contiguous()
            memory["basis"] = torch.linalg.eigh(dots(centred, centred)).eigenvectors[:, 1 - dimensions :].contiguous()
        rows = coordinates(rows[None], take(memory, None))[0].half()
        return memory | {"rows": rows, "bias": -rows.float().square().sum(1) / 2}


def _sharing_a_basis(relatives: Tensor, order: Tensor) -> list[list[int]]:
    """Runs of images whose (images, R) related rows together leave enough others for a basis."""
    groups: list[list[int]] = []
    for index in order.tolist():
        most = max(_SHARED * relatives.shape[1], int(relatives[index].sum()))
        if groups and relatives[[*groups[-1], index]].any(0).sum() <= most:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def _without(memory: Tensors, related: Tensor) -> Tensors:
    """The state of one frame, in which the `related` (R,) rows are out of reach."""
    return take(memory | {"bias": memory["bias"] - _OUT_OF_REACH * related}, None)
