"""What `ncedge info --json` says of a model or a bundle."""

from pathlib import Path
from typing import Any

from ncedge.formats.bundle import BundleManifest, training_notes
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import kind_of, read_manifest


def describe_folder(folder: Path) -> dict[str, Any]:
    """Its manifest in today's format, with the training settings and the engines."""
    manifest: ModelManifest | BundleManifest
    if kind_of(folder) == ModelManifest.KIND:
        config = (manifest := read_manifest(folder, ModelManifest)).config
    else:
        config = training_notes(folder, manifest := read_manifest(folder, BundleManifest))
    return {
        **manifest.document(),
        "config": config,
        "format": manifest.stored_format,
        "checksum": manifest.checksum,
        "engines": sorted(path.name for path in folder.glob("engines/*.engine")),
    }
