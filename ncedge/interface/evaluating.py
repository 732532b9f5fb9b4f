"""Measuring a bundle on labelled images."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ncedge.errors import plain_errors
from ncedge.evaluation.accuracy import measure
from ncedge.evaluation.report import write_report
from ncedge.imaging.datasets import find_samples, labelled_samples
from ncedge.interface.paths import FilePath, FilePaths, as_paths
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

    def to_dict(self) -> dict[str, Any]:
        """The record that `ncedge eval --json` prints."""
        return asdict(self)


def evaluate(
    bundle: FilePath,
    dataset: FilePath | Mapping[str, FilePaths],
    *,
    report: FilePath | None = None,
    backend: str = "auto",
    precision: str = "auto",
) -> Figures:
    """Measure a bundle on one product's labelled images. It needs no PyTorch.

    Args:
        dataset: A folder in a layout that `ncedge eval` reads, or images by label, such as
            `{"good": "ok/", "crack": ["1.png", "2.png"]}`. Every label but `good` is a kind of defect.
        report: Also write an HTML page with charts and pictures here.

    Raises:
        NcedgeError: The bundle cannot run, or there are no test images.
    """
    with plain_errors():
        if isinstance(dataset, Mapping):
            name, samples = (
                Path(bundle).name,
                labelled_samples({label: as_paths(each) for label, each in dataset.items()}),
            )
        else:
            name, samples = Path(dataset).resolve().name, find_samples(Path(dataset))
        with closing(Pipeline(Path(bundle), backend, precision)) as pipeline:
            evaluation = measure(pipeline, samples)
            if report:
                write_report(Path(report), evaluation, pipeline, name)
    return Figures(**evaluation.summary(), backend=pipeline.backend.name, precision=pipeline.backend.precision)
