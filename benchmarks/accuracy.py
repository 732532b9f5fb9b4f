"""Accuracy through the exported bundle, with the same settings on every data set.

python benchmarks/accuracy.py DATA... [--parity BACKEND:PRECISION...] [--keep DIR] [-- OPTIONS OF ncedge train]

The last row has the share of all good images that are rejected, and the means over the sets of the other figures.
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from ncedge.datasets.layouts import find_samples
from ncedge.evaluation.accuracy import measure
from ncedge.runtime.backends.choice import BACKENDS, open_proven
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline
from ncedge.runtime.probes import run_all
from ncedge.training.model import TrainedModel

from common import auroc, data_sets, load_tests, parser, print_row, run_ncedge

METRICS = {"image_auroc": "image AUROC", "pixel_auroc": "pixel AUROC", "pixel_ap": "pixel AP", "aupro": "AUPRO"}


def parity(folder, model, bundle, scores, ways):
    """For each way to run: its scores, PyTorch's, and which images are defective."""
    from ncedge.training.recipe import pick_device

    loaded, opened = TrainedModel.load(model, pick_device("cpu")).recipes[0], Bundle.open(bundle)
    _, frames, defective = load_tests(folder, loaded.geometry)
    for name, precision in (way.split(":") for way in ways):
        with closing(open_proven(BACKENDS[name], opened.recipes[0], precision)) as backend:
            scores[f"{name} ({precision})"] = run_all(backend, frames, 1)["score"]
    reference = loaded.predict(frames, loaded.state())["score"]
    return {way: (np.array(found), reference, defective) for way, found in scores.items()}


def print_parity(results):
    print_row(
        "against PyTorch",
        "median score error, %",
        "largest, %",
        "largest AUROC change",
        "verdicts that agree",
        "on the worst set, %",
        header=True,
    )
    for way in dict.fromkeys(way for result in results for way in result):
        sets = [result[way] for result in results if way in result]
        agree = [(found > 1) == (reference > 1) for found, reference, _ in sets]
        errors = np.concatenate([np.abs(found / reference - 1) for found, reference, _ in sets])
        print_row(
            way,
            *(f"{100 * error:.2f}" for error in np.quantile(errors, [0.5, 1])),
            f"{max(abs(auroc(found, bad) - auroc(reference, bad)) for found, reference, bad in sets):.2f}",
            f"{sum(map(np.sum, agree))} of {sum(map(len, agree))}",
            100 * float(min(map(np.mean, agree))),
        )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parity", nargs="*", help="compare every score with PyTorch's, also on these, as cpu:int8")
    arguments.add_argument("--backend", default="auto")
    arguments.add_argument("--keep", type=Path, help="leave the models and bundles in this folder")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, training = arguments.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]

    summaries, runs = [], []
    print_row("set", "false rejects", "escapes", *METRICS.values(), "branches", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder in data_sets(args.data).items():
            model, bundle = ((args.keep or Path(scratch)) / name / part for part in ("model", "bundle"))
            run_ncedge("train", folder, "-o", model, "--force", *training)
            run_ncedge("export", model, "-o", bundle, "--force", "--target", "onnx")
            with closing(Pipeline(bundle, args.backend)) as pipeline:
                evaluation = measure(pipeline, find_samples(folder))
            summaries.append(found := evaluation.summary())
            mistakes = f"{found['false_rejects']}/{found['good']}", f"{found['escapes']}/{found['defective']}"
            print_row(name, *mistakes, *(found[key] and 100 * found[key] for key in METRICS), len(found["branches"]))
            if args.keep:
                (args.keep / name / "figures.json").write_text(json.dumps(found))
            scores = {
                f"{pipeline.backend.name} ({pipeline.backend.precision})": [r.score for _, r in evaluation.outcomes]
            }
            runs.append((folder, model, bundle, scores))
        parities = [parity(*run, args.parity) for run in runs if args.parity is not None]

    means = [100 * np.mean([found[key] for found in summaries if found[key]] or [np.nan]) for key in METRICS]
    false_rejects = sum(found["false_rejects"] for found in summaries) / sum(found["good"] for found in summaries)
    escapes = np.mean([found["escapes"] / found["defective"] for found in summaries])
    print_row("all", f"{false_rejects:.1%}", f"{escapes:.1%}", f"{means[0]:.2f}", *means[1:], "")
    print(f"\n{pipeline.backend}; {sum(found['errors'] for found in summaries)} errors")
    if parities:
        print_parity(parities)


if __name__ == "__main__":
    main()
