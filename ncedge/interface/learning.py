"""Training, updating and exporting a model. PyTorch loads only when it is needed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ncedge.datasets.defects import find_marked
from ncedge.datasets.layouts import find_good_images
from ncedge.errors import NcedgeError, UsageError, check_choice, plain_errors, require
from ncedge.export.copies import keeping_copies
from ncedge.formats.model import ModelManifest, roll_back
from ncedge.formats.storage import read_manifest
from ncedge.interface.paths import FilePath, FilePaths, as_paths
from ncedge.runtime.building import build_for_target
from ncedge.settings.loading import load_config
from ncedge.training.report import Report


def train(
    images: FilePaths,
    output: FilePath,
    *,
    preset: str = "default",
    config: FilePath | None = None,
    backbone: FilePath | None = None,
    false_reject: float | None = None,
    seed: int | None = None,
    ignore: FilePath | None = None,
    roi: str | Sequence[int] | None = None,
    smallest_defect: float | None = None,
    count: str | Sequence[str] = (),
    counter: FilePath | None = None,
    free_pose: bool | None = None,
    piece: str | None = None,
    defects: FilePaths = (),
    keep_suspects: bool = False,
    device: str = "auto",
    force: bool = False,
) -> "Model":
    """Learn a model from good images, and write it to the folder `output`.

    The options are those of `ncedge train`. `roi` is (x, y, width, height) in pixels, and `piece` and each
    entry of `count` are written as on the command line. `defects` are images of bad parts. A subfolder names
    their kind, and a mask or LabelMe file beside one says where its defect is.
    With `keep_suspects`, images are learned as good even if they look defective.

    Raises:
        NcedgeError: An image, a setting or the destination cannot be used. Nothing was written.
    """
    with plain_errors():
        settings = load_config(
            preset,
            Path(config) if config else None,
            os.fspath(backbone) if backbone else None,
            [count] if isinstance(count, str) else count,
            os.fspath(counter) if counter else None,
            false_reject=false_reject,
            seed=seed,
            ignore=ignore and os.fspath(ignore),
            roi=roi.split(",") if isinstance(roi, str) else roi,
            smallest_defect=smallest_defect,
            free_pose=free_pose,
            piece=piece,
        )
        paths = _good_images(images)
        bad = find_marked(as_paths(defects), paths)
        require("train")
        from ncedge.training import run

        report = run.train(
            run.Job(paths, bad, keep_suspects=keep_suspects), Path(output), preset, settings, force, device
        )
    model = Model(output)
    model.report = report
    return model


class Model:
    """A model folder. Each method reads the folder as it is now, and raises `NcedgeError` if it cannot do its work.

    Attributes:
        folder: Where it is.
        report: What the last `train` or `update` through this object did, or None.
    """

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder)
        self.report: Report | None = None
        with plain_errors():
            read_manifest(self.folder, ModelManifest)

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    @property
    def products(self) -> dict[str, int]:
        """The name of each product, and how many images of it were learned."""
        with plain_errors():
            return {product.name: product.images for product in read_manifest(self.folder, ModelManifest).products}

    def update(
        self,
        images: FilePaths = (),
        *,
        defects: FilePaths = (),
        new_products: bool = False,
        keep_suspects: bool = False,
        device: str = "auto",
    ) -> Report:
        """Learn more good images, or images of bad parts, without the old ones.

        Images of something unknown are an error. With `new_products`, they become a new product, which passes from
        then on. Images that the model rejects for a local defect are an error too, unless you `keep_suspects`.
        """
        with plain_errors():
            paths = find_good_images(as_paths(images))
            bad = find_marked(as_paths(defects), paths)
            if not paths and not bad:
                raise UsageError("give good images or defects to learn")
            require("train")
            from ncedge.training import run

            self.report = run.update(run.Job(paths, bad, new_products, keep_suspects), self.folder, device)
        return self.report

    def rollback(self) -> None:
        """Undo the last update. A second rollback redoes it."""
        with plain_errors():
            roll_back(self.folder)

    def export(
        self,
        output: FilePath,
        *,
        target: Literal["auto", "onnx", "tensorrt", "rtx", "triton"] = "auto",
        precision: Literal["auto", "fp32"] = "auto",
        batch: int = 1,
        standalone: FilePath | None = None,
        force: bool = False,
    ) -> Path:
        """Write a bundle for a station, checked against PyTorch, and return its folder.

        The options are those of `ncedge export`.
        """
        check_choice("target", target, ("auto", "onnx", "tensorrt", "rtx", "triton"))
        check_choice("precision", precision, ("auto", "fp32"))
        if batch not in range(1, 65):
            raise UsageError(f"a batch has 1 to 64 frames, not {batch!r}")
        require("train", "cpu", *["rtx"] * (target == "rtx"))
        from ncedge.export import exporter
        from ncedge.export.standalone import standalone_files, standalone_graphs, write_standalone_files

        with plain_errors():
            families = read_manifest(self.folder, ModelManifest).families
            if (standalone or target == "triton") and any(family.geometry.aligned for family in families):
                raise UsageError(
                    "this model finds and aligns its part, which takes ncedge's runtime. For one ONNX file or for "
                    "Triton, train with `locate: false`, and without --piece or --free-pose"
                )
            graphs = standalone_graphs(Path(standalone), len(families)) if standalone else []
            for path in (path for graph in graphs for path in standalone_files(graph)):
                if path.exists() and not force:
                    raise NcedgeError(f"{path} exists; add --force to replace it")
            with keeping_copies(Path(output), triton=target == "triton"):
                bundle = exporter.export(self.folder, Path(output), precision, batch, force, next(iter(graphs), None))
                if graphs:
                    write_standalone_files(bundle, graphs[0])
            build_for_target(bundle, target)
        return bundle.folder


def _good_images(given: FilePaths) -> list[Path]:
    if not (paths := as_paths(given)):
        raise UsageError("the list of images is empty")
    return find_good_images(paths)
