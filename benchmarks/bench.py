"""The bench: the product's own training and scoring on cached encoder outputs, with one setting for all data sets.

    python benchmarks/bench.py DATA... -o RUN.json --cache DIR [--views given dealt:2 few:2] [--preset NAME]

| View | Training images |
|---|---|
| given | The set's own. Its good test images may have drifted, as next week's parts will. |
| dealt:SEEDS | All good images are pooled and dealt again, which takes drift out. |
| few:SEEDS | Twenty of the set's own, as on a user's first day. |
| dirty5, dirty25 | The set's own, of which 5% or 25% are replaced by defects. Those leave the test set. |
| taught | The set's own, and ten defects. Those leave the test set. |

RUN.json gets every image's score, and a run that is started again goes on where it stopped. compare.py reads it.
So that all views share one cache, the input size and the margin come from the set's own training images in each.
So does the finder's template in the dirty views.
With --bundles, each model is also exported, and the scores are those of a station that runs the bundle.
"""

import json
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from ncedge.datasets.defects import Marked
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.export.exporter import export
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import views_of
from ncedge.locating.faults import MISPLACED, fault_of_piece, faults_of_frame
from ncedge.models.device import pick_device
from ncedge.progress import stderr
from ncedge.runtime.pipeline import Pipeline
from ncedge.settings.loading import load_config
from ncedge.training import model as models
from ncedge.training.locating import choose_locator
from ncedge.training.run import Job, learn
from ncedge.training.screening import LooksDefective
from ncedge.training.survey import Survey

from common import data_sets, parser  # before the libraries that it quietens
from encoder_cache import cached_in

FEW, TAUGHT = 20, 10


def deal(folder, view, seed):
    """The job for training, and the samples that judge it."""
    train, tests, rng = find_good_images([folder]), find_samples(folder), np.random.default_rng(seed)
    good, bad = ([each for each in tests if bool(each.defect) == kind] for kind in (False, True))

    def split(things, count):
        return [[things[index] for index in sorted(part)] for part in np.split(rng.permutation(len(things)), [count])]

    if view == "dealt":
        train, others = split(train + [each.path for each in good], len(train))
        good = [replace(good[0], path=path) for path in others]
    elif view == "few":
        train = split(train, FEW)[0]
    elif view.startswith("dirty"):
        share = int(view.removeprefix("dirty")) / 100
        count = min(max(1, round(share * len(train))), len(bad) // 2)  # half of the defects stay for the test
        dirt, bad = split(bad, count)
        train = split(train, min(len(train) - count, round(count / share) - count))[0] + [each.path for each in dirt]
        train = [train[index] for index in rng.permutation(len(train))]
    elif view == "taught":
        shown, bad = split(bad, TAUGHT)
        return Job(train, [Marked(each.path, marks=each.masks) for each in shown]), good + bad
    return Job(train), good + bad


@cache
def blank_model(preset, config_file):
    return models.TrainedModel.blank(preset, load_config(preset, config_file), pick_device())


def trial(args, folder, view, seed):
    job, samples = deal(folder, view, seed)
    model = replace(blank_model(args.preset, args.config), families=[])
    models.Survey = lambda _: Survey(find_good_images([folder]))
    own = find_good_images([folder]) if view.startswith("dirty") else None
    models.choose_locator = lambda paths, *settings: choose_locator(own or paths, *settings)
    try:
        with cached_in(args.cache):
            report, _ = learn(model, job)
    except LooksDefective as stop:
        return {"stopped": [spot.image.path.name for spot in stop.spots]}
    family = model.families[0]
    product, state = next(iter(family.products.values())), family.state()
    record = {
        "images": [str(each.path.relative_to(folder)) for each in samples],
        "defective": [bool(each.defect) for each in samples],
        "set_aside": [str(path.relative_to(folder)) for path in report.set_aside + report.strays],
        "learned": product.images,
        "products": len(report.learned),
        # With these, compare.py can fuse fewer branches or ask for another rate, by the product's own calibration.
        "settings": family.config.model_dump(mode="json", include={"fusion", "false_reject"}),
        "branches": list(zip(family.branches, product.calibration.weight.tolist(), strict=True)),
        "floors": family.floors.tolist(),
        "held_out": family.raw(family.held_out(product, product.kept)).tolist(),
    }
    if args.bundles:
        scores, branches, extra = through_bundle(model, args.bundles / folder.name, samples)
        record |= extra
    else:
        with cached_in(args.cache):
            found = [judged(family, state, each.path) for each in samples]
        scores, branches, misplaced = map(np.array, zip(*found, strict=True))
        scores, record["misplaced"] = np.maximum(scores, MISPLACED * misplaced), misplaced.tolist()
    raw = product.calibration.reference * branches.astype(float) ** (1 / product.calibration.exponent)
    return {"rejected": (scores > 1).tolist()} | record | {"scores": scores.tolist(), "raw": raw.tolist()}


def judged(family, state, path):
    """An image's score and branches, and whether its part lies wrongly."""
    (view,), locator = views_of(read_image(path), family.geometry), family.geometry.locator
    found = family.predict(view.frame[None], state)
    misplaced = locator and (fault_of_piece(view.piece, view.scene, locator) or faults_of_frame(view.scene, locator))
    return found["score"].item(), found["branches"][0], bool(misplaced)


def through_bundle(model, folder, samples):
    model.save(folder / "model")
    bundle = export(folder / "model", folder / "bundle", replace=True)
    with closing(Pipeline(bundle.folder)) as pipeline:
        results = [pipeline.inspect(each.path).result.without_heatmap() for each in samples]
    branches = [[result.branches.get(name, 1) for name in model.config.branches] for result in results]
    extra = {
        "rejected": [result.verdict != "pass" for result in results],
        "misplaced": [result.score == MISPLACED for result in results],
        "unknown": sum(not (result.product or each.defect) for result, each in zip(results, samples, strict=True)),
        "backend": f"{pipeline.backend.name} ({pipeline.backend.precision})",
    }
    return np.array([np.inf if each.score is None else each.score for each in results]), np.array(branches), extra


def start_worker():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    logging.disable(logging.WARNING)
    stderr.quiet = True


def main():
    arguments = parser(__doc__)
    arguments.add_argument("-o", "--output", type=Path, required=True)
    arguments.add_argument("--cache", type=Path, required=True, help="about 4 MB for each image")
    arguments.add_argument("--views", nargs="+", default=["given", "dealt:2", "few:2"])
    arguments.add_argument("--preset", default="default")
    arguments.add_argument("--config", type=Path)
    arguments.add_argument("--bundles", type=Path, help="export each model into this folder, and score through that")
    arguments.add_argument("--jobs", type=int, default=2, help="processes, of one thread each")
    args = arguments.parse_args()
    run = json.loads(args.output.read_text()) if args.output.exists() else {}
    trials = {
        f"{view}/{name}/{seed}": (folder, view, seed)
        for view, _, seeds in (each.partition(":") for each in args.views)
        for seed in range(int(seeds or 1))
        for name, folder in data_sets(args.data).items()
    }
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn"), start_worker) as workers:
        started = {workers.submit(trial, args, *each): key for key, each in trials.items() if key not in run}
        for done in as_completed(started):
            if done.exception():
                workers.shutdown(cancel_futures=True)
            run[started[done]] = done.result()
            args.output.write_text(json.dumps(run, sort_keys=True))
            print(started[done], flush=True)


if __name__ == "__main__":
    main()
