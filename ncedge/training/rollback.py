"""Undoing a model's last update."""

from pathlib import Path

from ncedge.errors import NcedgeError
from ncedge.manifests import ModelManifest
from ncedge.storage import drafting, read_manifest


def roll_back(folder: Path) -> ModelManifest:
    """Swap the model's state with its previous one, so that a second rollback redoes the update."""
    read_manifest(folder, ModelManifest)
    with drafting(folder) as draft:
        now = read_manifest(folder, ModelManifest)
        if "previous-state" not in now.parts:
            raise NcedgeError(f"{folder} has not been updated, so there is nothing to roll back")
        parts = now.parts | {"state": now.parts["previous-state"], "previous-state": now.parts["state"]}
        then = now.model_copy(
            update={"parts": parts, "products": now.previous_products, "previous_products": now.products}
        )
        return draft.commit(then)
