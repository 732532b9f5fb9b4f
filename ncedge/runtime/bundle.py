"""A bundle folder, verified and ready to be read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load_file

from ncedge.datasets.masks import read_mask
from ncedge.formats.bundle import PRECISIONS, BundleFamily, BundleManifest, role_in
from ncedge.formats.storage import read_manifest

LARGE_GRAPH = "graph.onnx"  # a graph over 2 GB is a folder: this file, and its weights beside it


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: BundleManifest
    path: Callable[[str], Path]  # of a part, by its role; a bundle being written has them elsewhere

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        manifest = read_manifest(folder, BundleManifest)
        return cls(folder, manifest, lambda role: folder / manifest.parts[role].path)

    @property
    def families(self) -> list["Family"]:
        return [Family(self, index) for index in range(len(self.manifest.families))]


@dataclass(frozen=True)
class Family:
    """One of a bundle's graphs, with its state and probes. It is what a backend runs."""

    bundle: Bundle
    index: int

    @property
    def info(self) -> BundleFamily:
        return self.bundle.manifest.families[self.index]

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        width, height = self.info.geometry.size
        return self.bundle.manifest.batch, height, width, 3

    def path(self, role: str) -> Path:
        return self.bundle.path(role_in(self.index, role))

    @property
    def precisions(self) -> list[str]:
        """Those that it has a graph for."""
        return [name for name in PRECISIONS if role_in(self.index, f"graph-{name}") in self.bundle.manifest.parts]

    def graph_checksum(self, precision: str) -> str:
        return self.bundle.manifest.parts[role_in(self.index, f"graph-{precision}")].sha256

    def graph(self, precision: str) -> Path:
        path = self.path(f"graph-{precision}")
        return path / LARGE_GRAPH if path.is_dir() else path

    def state(self) -> dict[str, np.ndarray]:
        """The graph's inputs other than the image, each with one entry per product."""
        return load_file(self.path("state"))

    def probes(self) -> dict[str, np.ndarray]:
        return load_file(self.path("probes"))

    def fingerprints(self) -> dict[str, np.ndarray]:
        """Those of the `good` images and the `defects` that were learned. Older bundles have none."""
        stored = role_in(self.index, "fingerprints") in self.bundle.manifest.parts
        return load_file(self.path("fingerprints")) if stored else {}

    def ignored(self) -> np.ndarray | None:
        """(H, W) bool at the model's input size: the pixels that do not count."""
        if "ignore" not in self.bundle.manifest.parts:
            return None
        # A pixel wider, so that a map enlarged to the source's size does not bleed into it.
        return cv2.dilate(read_mask(self.bundle.path("ignore")).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
