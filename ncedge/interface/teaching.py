"""From an operator's marks to the next bundle, in one step."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from ncedge.calibration.masters import check_masters, stored_masters
from ncedge.datasets.defects import find_marked
from ncedge.errors import NcedgeError, NothingNew, UsageError, plain_errors, require
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.model import ModelManifest
from ncedge.formats.record import Mark, RecordedPart
from ncedge.formats.storage import check_destination, read_manifest
from ncedge.interface.learning import Model
from ncedge.interface.paths import FilePath
from ncedge.progress import progress
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline
from ncedge.runtime.result import Result
from ncedge.station.filed import FiledMark, mark_used, stored_images, unused_marks
from ncedge.training.report import Report

_COMPARED = 200  # of the newest parts that passed, and as many that did not


@dataclass(frozen=True)
class Change:
    """A stored part to which the new bundle gives another verdict."""

    number: int  # in the record
    image: Path
    mark: Mark | None  # a marked part has been learned, so it does not test the model
    before: Result
    after: Result


@dataclass(frozen=True)
class Taught:
    """What `teach` did."""

    marks: int  # that were used
    report: Report  # of the model's update
    compared: int  # stored parts that both bundles judged
    changes: list[Change]


def teach(
    model: FilePath,
    bundle: FilePath,
    output: FilePath,
    *,
    data: FilePath = "ncedge-station",
    product: str | None = None,
    camera: str | None = None,
    new_products: bool = False,
    backend: str = "auto",
    device: str = "auto",
    force: bool = False,
) -> Taught:
    """Update a model with the marks in a station's `data` folder, and write the successor of `bundle` to `output`.

    The options are those of `ncedge teach`. `bundle` itself is not changed.

    Raises:
        NcedgeError: There are no new marks, or a step failed. The model is then as it was, and no mark is used.
    """
    with plain_errors():
        opened, former, folder = Model(model), Bundle.open(Path(bundle)), Path(output)
        _check_fit(opened, former, folder)
        check_destination(folder, BundleManifest, force)
        marks = _marks_of(Path(data), product or former.folder.resolve().name, camera)
        with ExitStack() as undo:
            report = _update(opened, marks, new_products, device, undo)
            undo.callback(shutil.rmtree, folder, ignore_errors=True)  # or the old bundle would pass for the new one
            _export(opened, former, folder)
            stored = stored_images(Path(data), marks[0].bundle, marks[0].view, _COMPARED)
            changes = _changes(former.folder, folder, backend, stored)
            undo.pop_all()
        # Good parts that are like no product wait until there are enough of them to make one.
        used = [each for each in marks if each.mark == "defect" or each.path not in report.strays]
        mark_used(Path(data), used)
    return Taught(len(used), report, len(stored), changes)


def _check_fit(model: Model, former: Bundle, output: Path) -> None:
    old, new = former.folder.resolve(), output.resolve()
    if old.is_relative_to(new) or new.is_relative_to(old):
        raise UsageError("write the new bundle beside the one that is in use, so that you can look at it first")
    known = {(each.name, each.thumbnail) for each in read_manifest(model.folder, ModelManifest).products}
    if not any((each.name, each.thumbnail) in known for each in former.manifest.products):  # updates keep both
        raise NcedgeError(f"nothing was changed: {former.folder} was not exported from {model.folder}")


def _marks_of(data: Path, product: str, camera: str | None) -> list[FiledMark]:
    """Those of one camera's view of one product, which is what one model judges."""
    if not data.is_dir():
        raise NcedgeError(f"{data} is not a folder; name the station's data folder, or a copy of it, with --data")
    every = unused_marks(data)
    marks = [each for each in every if each.bundle == product and camera in (None, each.view)]
    if len(views := sorted({each.view for each in marks})) > 1:
        raise UsageError(f"each camera has its own model; choose one with --camera: {', '.join(views)}")
    if not marks:
        others = ", ".join(sorted({f"--product {each.bundle} --camera {each.view}" for each in every}))
        raise NcedgeError(f"{data} holds no new marks for {product}" + f"; there are some for {others}" * bool(others))
    return marks


def _update(model: Model, marks: Sequence[FiledMark], new_products: bool, device: str, undo: ExitStack) -> Report:
    """Of a good part on which the operator pointed at something, only that place is learned."""
    good = [each.path for each in marks if each.mark == "good" and not each.digest]
    marked = find_marked([each.path for each in marks if each.path not in good])
    require("train", "cpu")
    from ncedge.training import run

    try:
        report = run.update(run.Job(good, marked, new_products, keep_suspects=True), model.folder, device)
    except NothingNew as outcome:
        return Report(strays=outcome.strays)
    undo.callback(model.rollback)
    return report


def _export(model: Model, former: Bundle, folder: Path) -> None:
    """Over a copy of the former bundle, which hands on its limits, master parts, graphs and engines."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(former.folder, folder, dirs_exist_ok=True)
    exact, batch = former.manifest.precision == "fp32", former.manifest.batch
    model.export(folder, precision="fp32" if exact else "auto", batch=batch, force=True)


def _changes(former: Path, folder: Path, backend: str, stored: Sequence[tuple[RecordedPart, Path]]) -> list[Change]:
    """It fails if the new bundle misjudges a master part."""
    changes = []
    with closing(Pipeline(former, backend)) as old, closing(Pipeline(folder, backend)) as new:
        check_masters(new, stored_masters(new.bundle))
        for part, image in progress(stored, "Comparing"):
            before, after = (each.inspect(image).result.without_heatmap() for each in (old, new))
            if before.verdict != after.verdict and image.exists():  # the station may have deleted it meanwhile
                changes.append(Change(part.number or 0, image, part.mark, before, after))
    return changes
