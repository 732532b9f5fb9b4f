"""Learning a patch memory of fixed size from a stream."""

import torch
from torch import Tensor

from ncedge.models.patch_memory import PatchMemory
from ncedge.models.tensors import Tensors, pad_rows
from ncedge.training.coreset import greedy_coreset
from ncedge.training.learner import Learner
from ncedge.training.origins import Kinship

_WITNESSES = 6  # times the patches in a score
_OUT_OF_REACH = 2.0  # off a row's bias; unit vectors are never that far apart


class MemoryLearner(Learner):
    """An image's evidence is its hardest patches: as the memory grows, its score stays among them."""

    def __init__(self, branch: PatchMemory) -> None:
        super().__init__()
        self.branch = branch

    def learn(self, store: Tensors, embedding: Tensors, kinship: Kinship) -> Tensors:
        patches, origins = self._watched(embedding["patches"]).half(), embedding["origin"]
        _, per_image, _ = patches.shape
        rows = torch.cat([store.get("rows", patches[0, :0]), patches.flatten(0, 1)])
        row_origins = torch.cat([store.get("origins", origins[:0]), origins.repeat_interleave(per_image, 0)])
        first = int(torch.randint(len(rows), ()))
        kept = greedy_coreset(rows.float(), self.branch.config.rows, first)
        store.update(rows=rows[kept], origins=row_origins[kept])

        distances = self._distances(store, patches, origins, kinship)
        hardest = distances.topk(min(per_image, _WITNESSES * self.branch.top), dim=1).indices
        return {"witnesses": patches.take_along_dim(hardest[..., None], dim=1)}

    def held_out(self, store: Tensors, ledger: Tensors, evidence: Tensors, kinship: Kinship) -> Tensor:
        patches = evidence["witnesses"] if "witnesses" in evidence else self._watched(evidence["patches"])
        return self.branch.pool(self._distances(store, patches, evidence["origin"], kinship))

    def state(self, store: Tensors, ledger: Tensors) -> Tensors:
        return _searchable(pad_rows(store["rows"], self.branch.config.rows))

    def _watched(self, patches: Tensor) -> Tensor:
        return patches[:, self.branch.watched > 0]

    def _distances(self, store: Tensors, patches: Tensor, origins: Tensor, kinship: Kinship) -> Tensor:
        """(N, L) distances to the nearest row that came from an unrelated image."""
        state = {name: tensor[None].float() for name, tensor in _searchable(store["rows"]).items()}
        distances = [
            self.branch.distances(image[None].float(), state | {"bias": state["bias"] - _OUT_OF_REACH * related})
            for image, related in zip(patches, kinship.related(origins, store["origins"]), strict=True)
        ]
        return torch.cat(distances)


def _searchable(rows: Tensor) -> Tensors:
    """(R, D) rows as `PatchMemory.distances` takes them."""
    centre = rows.float().mean(0)
    centred = (rows - centre).half()
    return {"centre": centre, "rows": centred, "bias": -centred.float().square().sum(1) / 2}
