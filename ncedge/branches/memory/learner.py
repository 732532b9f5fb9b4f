"""Learning a patch memory of fixed size from a stream."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ncedge.branches.learner import Learner
from ncedge.branches.memory.module import HARDEST, PatchMemory, coordinates
from ncedge.branches.origins import LeaveOut
from ncedge.models.coreset import greedy_coreset
from ncedge.models.tensors import Tensors, pad_rows, take

_CANDIDATES = 1500  # for the memory, of a zoomed image's patches; neighbours overlap, so little is lost
_OUT_OF_REACH = 8.0  # off a row's bias; no patch is that far from a row


class MemoryLearner(Learner):
    """An image's evidence is its hardest patches: as the memory grows, its score stays among them."""

    def __init__(self, branch: PatchMemory) -> None:
        super().__init__()
        self.branch = branch

    def learn(self, store: Tensors, embedding: Tensors, leave_out: LeaveOut) -> Tensors:
        patches, origins = self._watched(embedding["patches"]).half(), embedding["origin"]
        _, per_image, _ = patches.shape
        offered = patches
        if self.branch.config.zoomed:
            offered = torch.stack([image[torch.randperm(per_image)[:_CANDIDATES]] for image in patches])
        rows = torch.cat([store.get("rows", patches[0, :0]), offered.flatten(0, 1)])
        row_origins = torch.cat([store.get("origins", origins[:0]), origins.repeat_interleave(offered.shape[1], 0)])
        first = int(torch.randint(len(rows), ()))
        kept = greedy_coreset(rows.float(), self.branch.config.rows, first)
        store.update(rows=rows[kept], origins=row_origins[kept])

        memory = self._searchable(store["rows"])
        distances = [
            self._distances(image, memory, related)
            for image, related in zip(patches, leave_out.related(origins, store["origins"]), strict=True)
        ]
        hardest = torch.cat(distances).topk(min(per_image, HARDEST * self.branch.top), dim=1).indices
        return {"hardest": patches.take_along_dim(hardest[..., None], dim=1)}

    def held_out(self, store: Tensors, calibration_set: Tensors, evidence: Tensors, leave_out: LeaveOut) -> Tensor:
        return torch.cat([self.branch.pool(distances) for _, _, distances in self._unseen(store, evidence, leave_out)])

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
        memory: Tensors = {}
        excluded = None
        for image, related in zip(patches, leave_out.related(evidence["origin"], store["origins"]), strict=True):
            if excluded is None or not torch.equal(related, excluded):
                # A basis fits the rows that it came from too well, so each image gets its own.
                memory, excluded = self._searchable(store["rows"], basis_from=~related), related
            yield image, related, self._distances(image, memory, related)

    def state(self, store: Tensors, calibration_set: Tensors) -> Tensors:
        memory = self._searchable(store["rows"])
        return memory | {name: pad_rows(memory[name], self.branch.config.rows) for name in ("rows", "bias")}

    def _watched(self, patches: Tensor) -> Tensor:
        return patches[:, self.branch.watched > 0]

    def _distances(self, patches: Tensor, memory: Tensors, related: Tensor) -> Tensor:
        """(1, L) distances from an image's (L, D) patches to the nearest row that is not `related` (R,)."""
        return self.branch.distances(patches[None].float(), _without(memory, related))

    def _searchable(self, rows: Tensor, basis_from: Tensor | slice = slice(None)) -> Tensors:
        """(R, D) rows as `PatchMemory.distances` takes them. The basis is their principal components."""
        rows, dimensions = rows.float(), self.branch.config.dimensions
        memory = {"centre": rows.mean(0)}
        if dimensions and dimensions < rows.shape[1]:
            centred = rows[basis_from] - rows[basis_from].mean(0)
            memory["basis"] = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, 1 - dimensions :].contiguous()
        rows = coordinates(rows[None], take(memory, None))[0].half()
        return memory | {"rows": rows, "bias": -rows.float().square().sum(1) / 2}


def _without(memory: Tensors, related: Tensor) -> Tensors:
    """The state of one frame, in which the `related` (R,) rows are out of reach."""
    return take(memory | {"bias": memory["bias"] - _OUT_OF_REACH * related}, None)
