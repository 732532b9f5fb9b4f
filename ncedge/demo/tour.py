"""The steps of `ncedge demo`."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.datasets.layouts import Sample, find_good_images, find_samples
from ncedge.demo.drawing import DEFECTS, EXAMPLES, draw_part
from ncedge.diagnostics.latency import benchmark
from ncedge.errors import NcedgeError
from ncedge.evaluation.accuracy import Evaluation, measure
from ncedge.evaluation.report import SignOff
from ncedge.export.exporter import export
from ncedge.imaging.decoding import read_image, write_image
from ncedge.runtime.building import build_for_target
from ncedge.runtime.pipeline import Inspection, Pipeline
from ncedge.settings.loading import load_config
from ncedge.training.run import Job, train

log = logging.getLogger(__name__)

_MARKER = ".ncedge-demo"
_TRAINING, _GOOD, _PER_DEFECT = 100, 15, 3
_FALSE_REJECT = 0.01  # which that many images support


def draw_data_set(root: Path, training: int = _TRAINING, good: int = _GOOD, per_defect: int = _PER_DEFECT) -> None:
    """Write a data set in the MVTec AD layout. The first training image is the one that `EXAMPLES` marks."""
    rng = np.random.default_rng(0)
    for index in range(training):
        write_image(root / f"train/good/{index:03}.png", draw_part(rng, move=index > 0)[0])
    for defect in (None, *DEFECTS):
        for index in range(per_defect if defect else good):
            picture, mask = draw_part(rng, defect)
            write_image(root / f"test/{defect or 'good'}/{index:03}.png", picture)
            if defect:
                write_image(root / f"ground_truth/{defect}/{index:03}_mask.png", mask)


def run_demo(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the records of `eval` and `bench`."""
    _claim(folder)
    data, model, bundle = folder / "plate", folder / "model", folder / "bundle"
    log.info("1/5 Drawing good and defective parts in %s", data)
    draw_data_set(data)

    counts = [f"{name}={data}/train/good/000.png:{','.join(map(str, box))}" for name, box in EXAMPLES.items()]
    options = " ".join([f"--false-reject {_FALSE_REJECT}", *(f"--count {count}" for count in counts)])
    log.info("2/5 ncedge train %s -o %s %s", data, model, options)
    train(
        Job(find_good_images([data])),
        model,
        "default",
        load_config(counts=counts, false_reject=_FALSE_REJECT),
        replace=True,
    )
    log.info("3/5 ncedge export %s -o %s", model, bundle)
    build_for_target(export(model, bundle, replace=True), "auto")

    samples = find_samples(data)
    with closing(Pipeline(bundle)) as pipeline:
        log.info("4/5 ncedge run %s %s --overlays %s, and ncedge eval", bundle, data / "test", folder / "overlays")
        evaluation = _evaluate(pipeline, samples, folder)
        log.info("5/5 ncedge bench %s", bundle)
        latency = benchmark(pipeline, [sample.path for sample in samples], runs=15, warmup=3)
    return evaluation.summary(), latency


def _claim(folder: Path) -> None:
    """Work only in an empty folder, or over an earlier demo."""
    in_use = folder.exists() and (folder.is_file() or any(folder.iterdir()))
    if in_use and not (folder / _MARKER).exists():
        raise NcedgeError(f"{folder} is in use; name an empty or new folder for the demo")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()


def _evaluate(pipeline: Pipeline, samples: list[Sample], folder: Path) -> Evaluation:
    """Leaves the report, an overlay per image, and an overview of the first of each kind."""
    sign_off, waiting, first = SignOff(pipeline), iter(samples), dict[str | None, np.ndarray]()

    def watch(inspection: Inspection) -> None:
        sign_off.watch(inspection)
        sample = next(waiting)
        picture = inspection.overlay(read_image(sample.path))
        write_image(folder / "overlays" / sample.path.parent.name / f"{sample.path.stem}.jpg", picture)
        first.setdefault(sample.defect, picture)

    evaluation = measure(pipeline, samples, watch)
    sign_off.write(folder / "report.html", evaluation)
    tiles = [np.pad(first[kind], ((4, 4), (4, 4), (0, 0)), constant_values=255) for kind in (None, *DEFECTS)]
    write_image(folder / "overview.jpg", np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]))
    return evaluation
