"""Writing a bundle. It appears only after its graphs have reproduced PyTorch's results."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch
from safetensors.numpy import save

from ncedge import __version__
from ncedge.errors import NcedgeError
from ncedge.export.graph import has_float_form, write_float_form, write_graph
from ncedge.export.probes import make_probes
from ncedge.export.triton import remove_repository
from ncedge.formats.bundle import BundleManifest, BundleRecipe, role_in, write_training_notes
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import Draft, Part, check_destination, drafting, json_digest, read_manifest
from ncedge.models.detector import Detector
from ncedge.models.tensors import Tensors
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.choice import open_proven
from ncedge.runtime.backends.engines import remove_engines
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.bundle import Bundle
from ncedge.training.model import TrainedModel
from ncedge.training.recipe import RecipeModel

log = logging.getLogger(__name__)


def export(
    model_folder: Path, folder: Path, precision: Literal["fp32", "fp16"] = "fp16", batch: int = 1, replace: bool = False
) -> Bundle:
    """Export a model. Graphs already in `folder` that fit it are kept, and their engines with them."""
    check_destination(folder, BundleManifest, replace)
    model = TrainedModel.load(model_folder, torch.device("cpu"))
    assert model.manifest
    rounded = bool(model.recipes[0].scales)
    lowest: Literal["fp32", "fp16", "int8"] = "int8" if rounded and precision != "fp32" else precision
    precisions = list(dict.fromkeys(("fp32", lowest)))
    with drafting(folder) as draft:
        former = _former(folder)
        writer = _RecipeWriter(draft, model.manifest, precisions, batch, former)
        recipes = tuple(writer.write(index, recipe) for index, recipe in enumerate(model.recipes))
        write_training_notes(draft, model.manifest.config)
        if ignore := model.manifest.parts.get("ignore"):
            with draft.part("ignore", ".png") as path:
                shutil.copyfile(model_folder / ignore.path, path)
        manifest = BundleManifest(
            parts=draft.parts,
            ncedge=__version__,
            preset=model.preset,
            model=model.manifest.checksum,
            recipes=recipes,
            norm=model.config.fusion.p,
            region_filter=model.config.region_filter,
            max_products=model.config.max_products,
            precision=lowest,
            rounded=rounded,
            batch=batch,
            review=former.review if former else None,
            min_region=former.min_region if former else 0,
        )
        for name in precisions:
            _check_against_pytorch(Bundle(folder, manifest, draft.path), name)
        check_destination(folder, BundleManifest, replace)  # it may have appeared meanwhile
        draft.commit(manifest)
        remove_repository(folder)  # it has the former state baked in
        if former and not {each.graph_key for each in former.recipes} & {each.graph_key for each in recipes}:
            remove_engines(folder)
    return Bundle.open(folder)


class _RecipeWriter:
    """Adds recipes to a draft, and traces each distinct graph once."""

    def __init__(
        self, draft: Draft, model: ModelManifest, precisions: Sequence[str], batch: int, former: BundleManifest | None
    ) -> None:
        self._draft, self._model, self._precisions, self._batch = draft, model, precisions, batch
        self._graphs: dict[tuple[str, str], Part] = {}  # by key and precision
        for index, recipe in enumerate(former.recipes if former else ()):
            for precision in precisions:
                if former and (part := former.parts.get(role_in(index, f"graph-{precision}"))):
                    self._graphs[recipe.graph_key, precision] = part

    def write(self, index: int, trained: RecipeModel) -> BundleRecipe:
        recipe, state = trained.pruned()
        probes, key = make_probes(trained.products.values(), recipe, state), self._graph_key(recipe)
        self._add_graphs(index, key, recipe.detector, state, [name for name in probes if name != INPUT])
        for role, arrays in (("state", {k: v.numpy() for k, v in state.items()}), ("probes", probes)):
            with self._draft.part(role_in(index, role), ".safetensors") as path:
                path.write_bytes(save(arrays))
        branches = tuple(branch.info(name) for name, branch in recipe.detector.branches.items())
        return BundleRecipe(
            geometry=recipe.geometry, graph_key=key, branches=branches, products=trained.summary().products
        )

    def _add_graphs(self, index: int, key: str, detector: Detector, state: Tensors, outputs: list[str]) -> None:
        derived = "int8" in self._precisions and has_float_form(detector)
        for precision in reversed(self._precisions) if derived else self._precisions:
            role = role_in(index, f"graph-{precision}")
            if (key, precision) in self._graphs:
                log.info("Keeping the %s graph and its engines", precision)
                self._draft.parts[role] = self._graphs[key, precision]
            elif derived and precision == "fp32":
                write_float_form(self._draft, role, self._draft.path(role_in(index, "graph-int8")))
            else:
                log.info("Tracing the %s graph", precision)
                if precision != "fp32":
                    detector.use_fp16()
                    detector.use_int8_operators()
                write_graph(self._draft, role, detector, state, outputs, self._batch)
            self._graphs[key, precision] = self._draft.parts[role]

    def _graph_key(self, recipe: RecipeModel) -> str:
        frozen = {
            role: part.sha256
            for role, part in self._model.parts.items()
            if role.startswith(("encoder", "ignore", "scales"))
        }
        settings = recipe.config.model_dump(mode="json", include={"branches", "fusion", "region_filter", "sharpen_map"})
        geometry = recipe.geometry.model_dump(include={"size", "tile", "patch", "zoom"}) | {
            "levelled": bool(recipe.geometry.light)
        }
        return json_digest([__version__, frozen, settings, list(recipe.config.branches), geometry, self._batch])


def _check_against_pytorch(bundle: Bundle, precision: str) -> None:
    errors = []
    for recipe in bundle.recipes:
        try:
            backend = open_proven(CpuBackend, recipe, precision)
        except NcedgeError as error:
            hint = "; --precision fp32 leaves that graph out" if precision != "fp32" else ""
            raise NcedgeError(f"the {precision} graph was not exported: {error}{hint}") from None
        backend.close()
        errors.append(backend.probe_error)
    log.info("The %s graph is within %.4f%% of PyTorch on the probes", precision, 100 * max(errors))


def _former(folder: Path) -> BundleManifest | None:
    try:
        return read_manifest(folder, BundleManifest)
    except NcedgeError:  # none, or a damaged one that this export replaces
        return None
