"""Writing a bundle. It appears only after its graphs have reproduced PyTorch's results."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.numpy import save

from ncedge import __version__
from ncedge.calibration.masters import carry_masters
from ncedge.calibration.stored_limits import Approvals, rescaled
from ncedge.errors import NcedgeError
from ncedge.export.graph import float_forms, write_float_form, write_graph
from ncedge.export.probes import make_probes
from ncedge.formats.bundle import PRECISIONS, BundleFamily, BundleManifest, role_in, write_training_notes
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import Draft, Part, check_destination, drafting, json_digest
from ncedge.imaging.fingerprints import SIZE, fingerprint
from ncedge.models.detector import Detector
from ncedge.models.tensors import Tensors
from ncedge.runtime.backends.base import INPUT
from ncedge.runtime.backends.choice import open_proven
from ncedge.runtime.backends.engines import remove_engines
from ncedge.runtime.backends.onnx_runtime import CpuBackend
from ncedge.runtime.bundle import Bundle
from ncedge.training.family import LearnedFamily
from ncedge.training.model import TrainedModel

log = logging.getLogger(__name__)


def export(
    model_folder: Path,
    folder: Path,
    precision: Literal["auto", "fp32"] = "auto",
    batch: int = 1,
    replace: bool = False,
    standalone: Path | None = None,
) -> Bundle:
    """Export a model. A bundle in `folder` keeps its approved limits, and the graphs and engines that still fit."""
    check_destination(folder, BundleManifest, replace)
    model = TrainedModel.load(model_folder, torch.device("cpu"))
    assert model.manifest
    quantised = bool(model.networks.scales)
    lowest: Literal["fp32", "fp16", "int8"] = "fp32" if precision == "fp32" else "int8" if quantised else "fp16"
    precisions = PRECISIONS[: PRECISIONS.index(lowest) + 1]
    with drafting(folder) as draft:
        approvals = Approvals(_former(folder), model.manifest.checksum)
        former = approvals.former.manifest if approvals.former else None
        carry_masters(approvals.former, draft)
        writer = _FamilyWriter(draft, model.manifest, precisions, batch, former)
        families = tuple(writer.write(index, family, approvals) for index, family in enumerate(model.families))
        write_training_notes(draft, model.manifest.config)
        if ignore := model.manifest.parts.get("ignore"):
            with draft.part("ignore", ".png") as path:
                shutil.copyfile(model_folder / ignore.path, path)
        manifest = BundleManifest(
            parts=draft.parts,
            ncedge=__version__,
            preset=model.preset,
            model=model.manifest.checksum,
            families=families,
            norm=model.config.fusion.p,
            region_filter=model.config.region_filter,
            max_products=model.config.max_products,
            precision=lowest,
            quantised=quantised,
            batch=batch,
            review=former.review if former else None,
            min_region=former.min_region if former else 0,
            kinds=tuple(dict.fromkeys([*(former.kinds if former else ()), *model.kinds])),  # a PLC knows their places
            standalone=os.path.relpath(standalone.resolve(), folder.resolve())
            if standalone
            else former and former.standalone,
        )
        for name in precisions:
            _check_against_pytorch(Bundle(folder, manifest, draft.path), name)
        check_destination(folder, BundleManifest, replace)  # it may have appeared meanwhile
        draft.commit(manifest)
        if former and not {each.graph_key for each in former.families} & {each.graph_key for each in families}:
            remove_engines(folder)
    return Bundle.open(folder)


class _FamilyWriter:
    """Adds families to a draft, and traces each distinct graph once."""

    def __init__(
        self, draft: Draft, model: ModelManifest, precisions: Sequence[str], batch: int, former: BundleManifest | None
    ) -> None:
        self._draft, self._model, self._precisions, self._batch = draft, model, precisions, batch
        self._graphs: dict[tuple[str, str], Part] = {}  # by key and precision
        for index, family in enumerate(former.families if former else ()):
            for precision in precisions:
                if former and (part := former.parts.get(role_in(index, f"graph-{precision}"))):
                    self._graphs[family.graph_key, precision] = part

    def write(self, index: int, family: LearnedFamily, approvals: Approvals) -> BundleFamily:
        state, quantised = family.state(), "scales" in self._model.parts
        key = self._graph_key(family, state)
        trained = zip(family.summary().products, state["calibration.limit"].tolist(), strict=True)
        products = tuple(approvals.carried(*pair) for pair in trained)
        probes = make_probes(family, state, quantised)
        self._add_graphs(index, key, family.detector, state, [name for name in probes if name != INPUT])
        inputs, factors = {name: each.numpy() for name, each in state.items()}, [p.limit_factor for p in products]
        parts = rescaled(inputs, probes, factors, family.config.fusion.p, quantised)
        for role, arrays in (parts | {"fingerprints": _fingerprints(family)}).items():
            with self._draft.part(role_in(index, role), ".safetensors") as path:
                path.write_bytes(save(arrays))
        branches = tuple(branch.info(name) for name, branch in family.branches.items())
        return BundleFamily(geometry=family.geometry, graph_key=key, branches=branches, products=products)

    def _add_graphs(self, index: int, key: str, detector: Detector, state: Tensors, outputs: list[str]) -> None:
        derived = float_forms(detector) if "int8" in self._precisions else []
        traced = [name for name in ("fp32", self._precisions[-1]) if name not in derived]
        for precision in dict.fromkeys([*traced, *derived]):  # FP32 is traced first, since halving is for good
            role = role_in(index, f"graph-{precision}")
            if (key, precision) in self._graphs:
                log.info("Keeping the %s graph and its engines", precision)
                self._draft.parts[role] = self._graphs[key, precision]
            elif precision in derived:
                write_float_form(self._draft, role, self._draft.path(role_in(index, "graph-int8")), precision)
            else:
                log.info("Tracing the %s graph", precision)
                if precision != "fp32":
                    detector.use_fp16()
                    detector.use_int8_operators()
                write_graph(self._draft, role, detector, state, outputs, self._batch)
            self._graphs[key, precision] = self._draft.parts[role]

    def _graph_key(self, family: LearnedFamily, state: Tensors) -> str:
        frozen = {
            role: part.sha256
            for role, part in self._model.parts.items()
            if role.startswith(("encoder", "ignore", "scales"))
        }
        settings = family.config.model_dump(mode="json", include={"branches", "fusion", "region_filter", "sharpen_map"})
        geometry = family.geometry.model_dump(include={"size", "tile", "patch", "zoom"}) | {
            "levelled": bool(family.geometry.light)
        }
        return json_digest(
            [__version__, frozen, settings, list(family.config.branches), list(state), geometry, self._batch]
        )


def _fingerprints(family: LearnedFamily) -> dict[str, np.ndarray]:
    products = family.products.values()
    defects = [fingerprint(frame) for product in products for frame in product.defects.numpy()]
    good = np.vstack([product.marks for product in products])
    return {"good": good, "defects": np.array(defects, np.uint8).reshape(-1, SIZE)}


def _check_against_pytorch(bundle: Bundle, precision: str) -> None:
    errors = []
    for family in (each for each in bundle.families if precision in each.precisions):
        try:
            backend = open_proven(CpuBackend, family, precision)
        except NcedgeError as error:
            if precision == "fp16" and bundle.manifest.quantised:  # a spare, which each station proves for itself
                log.warning("A station may pass over the FP16 graph for the INT8 one, since %s", error)
                continue
            hint = "; --precision fp32 leaves that graph out" if precision != "fp32" else ""
            raise NcedgeError(f"the {precision} graph was not exported: {error}{hint}") from None
        backend.close()
        errors.append(backend.probe_error)
    if errors:
        log.info("The %s graph is within %.4f%% of PyTorch on the probes", precision, 100 * max(errors))


def _former(folder: Path) -> Bundle | None:
    try:
        return Bundle.open(folder)
    except NcedgeError:  # none, or a damaged one that this export replaces
        return None
