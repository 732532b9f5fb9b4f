"""Writing a bundle. It appears only after its graphs have reproduced PyTorch's results."""

import logging
import shutil
from pathlib import Path
from typing import Literal

import torch
from safetensors.numpy import save

from ncedge import __version__
from ncedge.errors import NcedgeError
from ncedge.export.graph import write_graph
from ncedge.export.probes import make_probes
from ncedge.manifests import BundleManifest, ModelManifest
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.choice import open_proven
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.bundle import Bundle
from ncedge.storage import check_destination, drafting, json_digest, read_manifest
from ncedge.training.model import Model

log = logging.getLogger(__name__)


def export(
    model_folder: Path, folder: Path, precision: Literal["fp32", "fp16"] = "fp16", batch: int = 1, replace: bool = False
) -> Bundle:
    """Export a model. Graphs already in `folder` that fit it are kept, and their engines with them."""
    check_destination(folder, BundleManifest, replace)
    trained = Model.load(model_folder, torch.device("cpu"))
    source = trained.manifest
    assert source
    model, state = trained.pruned()
    probes = make_probes(trained.products.values(), model, state)
    key = _graph_key(source, list(model.config.branches), batch)
    precisions = list(dict.fromkeys(("fp32", precision)))

    with drafting(folder) as draft:
        former = _former(folder)
        for name in precisions:
            role = f"graph-{name}"
            if former and former.graph_key == key and role in former.parts:
                log.info("Keeping the %s graph and its engines", name)
                draft.parts[role] = former.parts[role]
                continue
            log.info("Tracing the %s graph", name)
            if name == "fp16":
                model.detector.use_fp16()
            write_graph(draft, role, model.detector, state, [name for name in probes if name != INPUT], batch)
        for role, arrays in (("state", {k: v.numpy() for k, v in state.items()}), ("probes", probes)):
            with draft.part(role, ".safetensors") as path:
                path.write_bytes(save(arrays))
        if ignore := source.parts.get("ignore"):
            with draft.part("ignore", ".png") as path:
                shutil.copyfile(model_folder / ignore.path, path)

        manifest = BundleManifest(
            **source.model_dump(include={"preset", "config", "geometry", "products"}),
            **(former.model_dump(include={"review", "min_region"}) if former else {}),
            parts=draft.parts,
            ncedge=__version__,
            model=source.checksum,
            graph_key=key,
            branches={name: branch.axis for name, branch in model.detector.branches.items()},
            precision=precision,
            batch=batch,
        )
        for name in precisions:
            try:
                backend = open_proven(CpuBackend, Bundle(folder, manifest, draft.path), name)
            except NcedgeError as error:
                hint = "; --precision fp32 leaves that graph out" if name == "fp16" else ""
                raise NcedgeError(f"the {name} graph was not exported: {error}{hint}") from None
            backend.close()
            log.info("The %s graph is within %.4f%% of PyTorch on the probes", name, 100 * backend.probe_error)
        check_destination(folder, BundleManifest, replace)  # it may have appeared meanwhile
        draft.commit(manifest)
        shutil.rmtree(folder / "triton", ignore_errors=True)  # it has the former state baked in
        if former and former.graph_key != key:
            shutil.rmtree(folder / "engines", ignore_errors=True)
    return Bundle.open(folder)


def _graph_key(model: ModelManifest, branches: list[str], batch: int) -> str:
    frozen = {role: part.sha256 for role, part in model.parts.items() if not role.endswith("state")}
    config = model.config.model_dump(mode="json", include={"branches", "fusion", "region_filter"})
    return json_digest([__version__, frozen, config, branches, model.geometry.model_dump(), batch])


def _former(folder: Path) -> BundleManifest | None:
    try:
        return read_manifest(folder, BundleManifest)
    except NcedgeError:  # none, or a damaged one that this export replaces
        return None
