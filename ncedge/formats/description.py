"""What `ncedge info --json` says of a model or a bundle. Its fields stay, however the manifests change."""

from pathlib import Path
from typing import Any

from ncedge.formats.bundle import BundleManifest, training_notes
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import kind_of, read_manifest


def describe_folder(folder: Path) -> dict[str, Any]:
    """`geometry` and `graph_key` are those of the first recipe; `products` and `branches` cover all."""
    manifest: ModelManifest | BundleManifest
    if kind_of(folder) == ModelManifest.KIND:
        manifest = read_manifest(folder, ModelManifest)
        previous = [each.model_dump(mode="json") for recipe in manifest.previous_recipes for each in recipe.products]
        particular: dict[str, Any] = {"previous_products": previous}
    else:
        manifest = read_manifest(folder, BundleManifest)
        particular = {
            "config": training_notes(folder, manifest),
            "graph_key": manifest.recipes[0].graph_key,
            "branches": {branch.name: branch.axis for recipe in manifest.recipes for branch in recipe.branches},
        }
    return {
        **manifest.document(),
        **particular,
        "format": manifest.stored_format,
        "geometry": manifest.recipes[0].geometry.model_dump(mode="json"),
        "products": [product.model_dump(mode="json") for product in manifest.products],
        "checksum": manifest.checksum,
        "engines": sorted(path.name for path in folder.glob("engines/*.engine")),
    }
