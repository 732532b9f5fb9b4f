"""What a few defects among the good images cost, in PyTorch.

python benchmarks/contamination.py DATA... [--share 0.05] [--keep-suspects]

That share of each set's training images is replaced by its own defects, which then leave the test set. The clean model
is judged on the same remaining images. Both are trained for 5% false rejects.
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.training.commands import new_model
from ncedge.training.config_files import load_config

from common import auroc, cache_embeddings, data_sets, load_tests, parser, print_row


def judge(folder, images, planted, keep_suspects=False):
    """The images that were set aside; and the AUROC, the escapes in % and the verdicts on the good test images."""
    model, report = new_model(images, "default", load_config(false_reject=0.05), keep_suspects=keep_suspects)
    recipe = model.recipes[0]
    samples, frames, defective = load_tests(folder, recipe.geometry)
    unseen = np.array([sample.path not in planted for sample in samples])
    scores, defective = recipe.predict(frames[unseen], recipe.state())["score"], defective[unseen]
    figures = [auroc(scores, defective), 100 * np.mean(scores[defective] <= 1), np.sum(scores[~defective] > 1)]
    return {*report.set_aside, *report.strays}, np.array([*figures, np.sum(~defective)])


def plant(folder, share, seed):
    """The training images, the same with some replaced by defects, and those defects."""
    rng, good = np.random.default_rng(seed), find_good_images([folder])
    defects = [sample.path for sample in find_samples(folder) if sample.defect]
    count = max(1, round(share * len(good)))
    planted = [defects[index] for index in rng.choice(len(defects), count, replace=False)]
    places = dict(zip(rng.choice(len(good), count, replace=False), planted, strict=True))
    return good, [places.get(index, path) for index, path in enumerate(good)], set(planted)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--share", type=float, default=0.05)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--keep-suspects", action="store_true")
    args, rows, counts = arguments.parse_args(), [], []
    forget = cache_embeddings()
    columns = ("AUROC", "escapes, %", "false rejects")
    print_row("set", "good set aside", "defects set aside", *(f"{each}: clean → not" for each in columns), header=True)
    for name, folder in data_sets(args.data).items():
        forget()
        good, mixed, planted = plant(folder, args.share, args.seed)
        mistaken, clean = judge(folder, good, planted)
        with loose(mixed) as (images, sources):
            found, dirty = judge(folder, images, planted, args.keep_suspects)
        counts.append([len(mistaken), len(good), len({sources[path] for path in found} & planted), len(planted)])
        rows.append([clean, dirty])
        _print(name, counts[-1], clean, dirty)
    totals = np.where([True, True, False, False], np.mean(rows, axis=0), np.sum(rows, axis=0))
    _print("all", np.sum(counts, axis=0), *totals)


@contextmanager
def loose(paths):
    """Links to the images in one folder and in this order, and each one's source."""
    with tempfile.TemporaryDirectory() as folder:
        sources = {Path(folder, f"{index:05}{path.suffix}"): path for index, path in enumerate(paths)}
        for link, path in sources.items():
            link.symlink_to(path.resolve())
        yield list(sources), sources


def _print(name, counts, clean, dirty):
    figures = (f"{clean[index]:.1f} → {dirty[index]:.1f}" for index in (0, 1))
    rejected = f"{clean[2]:.0f} → {dirty[2]:.0f} of {clean[3]:.0f}"
    print_row(name, "{} of {}".format(*counts), "{2} of {3}".format(*counts), *figures, rejected)


if __name__ == "__main__":
    main()
