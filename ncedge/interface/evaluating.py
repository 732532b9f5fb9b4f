"""Measuring a bundle on labelled images."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from ncedge.datasets.layouts import find_samples, labelled_samples
from ncedge.errors import NcedgeError, UsageError, plain_errors
from ncedge.evaluation.accuracy import measure
from ncedge.evaluation.report import SignOff
from ncedge.interface.paths import FilePath, FilePaths, as_paths
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.learned import learned_among
from ncedge.runtime.pipeline import Pipeline


@dataclass(frozen=True, kw_only=True)
class Figures:
    """How well a bundle sorts labelled images. Shares run from 0 to 1, and are None where they are undefined."""

    good: int  # images that were judged
    defective: int
    errors: int  # images that could not be, which are in no other figure
    image_auroc: float | None
    image_ap: float | None
    pixel_auroc: float | None
    pixel_ap: float | None
    aupro: float | None
    false_rejects: int
    false_reject_rate: float | None
    escapes: int  # defective parts that passed
    escape_rate: float | None
    reviews: int
    defects: dict[str, dict[str, Any]]  # by kind: `images`, `escapes` and `image_auroc`
    branches: dict[str, dict[str, Any]]  # by name: `image_auroc`
    backend: str
    precision: str
    results: list[dict[str, Any]] = field(default_factory=list, repr=False)  # of each image, with its `label`
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)  # by label, the names that rejects were given
    previous: dict[str, Any] | None = None  # the previous bundle's mistakes, and the verdicts that `changed`
    learned: list[str] = field(default_factory=list)  # images that were left out, because the model learned them

    def to_dict(self) -> dict[str, Any]:
        """The record that `ncedge eval --json` prints."""
        return asdict(self)


def evaluate(
    bundle: FilePath,
    dataset: FilePath | Mapping[str, FilePaths],
    *,
    report: FilePath | None = None,
    previous: FilePath | None = None,
    backend: str = "auto",
    precision: str = "auto",
) -> Figures:
    """Measure a bundle on one product's labelled images. It needs no PyTorch.

    Args:
        dataset: A folder in a layout that `ncedge eval` reads, or images by label, such as
            `{"good": "ok/", "crack": ["1.png", "2.png"]}`. Every label but `good` is a kind of defect.
        report: Also write the sign-off report here, as one HTML file.
        previous: An earlier bundle to compare with, on the same images.

    Raises:
        NcedgeError: The bundle cannot run, or there are no test images.
    """
    with plain_errors():
        if report and Path(report).is_dir():
            raise UsageError(f"{report} is a folder; name the report's file, such as report.html")
        if isinstance(dataset, Mapping):
            samples = labelled_samples({label: as_paths(each) for label, each in dataset.items()})
        else:
            samples = find_samples(Path(dataset))
        learned: set[Path] = set()
        for opened, bad in product([Bundle.open(Path(each)) for each in (bundle, previous) if each], (False, True)):
            learned |= learned_among(opened, [each.path for each in samples if bool(each.defect) == bad], bad)
        if not (samples := [sample for sample in samples if sample.path not in learned]):
            raise NcedgeError("the model learned all of these images, so they cannot test it; take new ones")
        with closing(Pipeline(Path(bundle), backend, precision)) as pipeline:
            sign_off = SignOff(pipeline)
            evaluation = measure(pipeline, samples, sign_off.watch) if report else measure(pipeline, samples)
        comparison = None
        if previous:
            with closing(Pipeline(Path(previous), backend, precision)) as former:
                before = measure(former, samples)
            sign_off.compare_with(former, before)
            comparison = evaluation.compared_with(before)
        if report:
            sign_off.write(Path(report), evaluation)
    return Figures(
        **evaluation.summary(),
        backend=pipeline.backend.name,
        precision=pipeline.backend.precision,
        results=evaluation.results(),
        previous=comparison,
        learned=sorted(map(str, learned)),
    )
