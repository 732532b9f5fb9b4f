"""What a few bad parts teach, judged on the other defects over several draws.

python benchmarks/defects.py DATA... --models DIR    (DIR is what accuracy.py left with --keep)

Each test image is encoded once, in PyTorch, and each draw then takes the steps of `ncedge update --defects`.
The second table teaches one kind of defect and judges the other kinds.
"""

from pathlib import Path

import numpy as np
import torch

from ncedge.training.lessons import Teacher, score_frames
from ncedge.training.model import TrainedModel

from common import data_sets, load_tests, parser, print_row

EXAMPLES = 10


def lesson(teacher, images, examples, judged):
    """The shares of the judged images that pass before and after, and whether the examples were used."""
    used = teacher.examine(images[examples]).used
    plans = teacher.plan(None), teacher.plan(images[examples] if used else None)
    return [[100 * np.mean(teacher.scores(plan, images[rows]) <= 1) for plan in plans] for rows in judged], used


def measure(teacher, images, kinds, draws):
    """False rejects and escapes before and after, the share of draws used, and the other kinds' escapes."""
    rng, good, bad = np.random.default_rng(0), np.flatnonzero(kinds == ""), np.flatnonzero(kinds != "")
    mixed, other_kinds = [], []
    for _ in range(draws):
        examples, judged = np.split(rng.permutation(bad), [EXAMPLES])
        (passed, escapes), used = lesson(teacher, images, examples, (good, judged))
        mixed.append([100 - passed[0], 100 - passed[1], *escapes, 100 * used])
    for kind in np.unique(kinds[bad]) if len(set(kinds[bad])) > 1 else ():
        for _ in range(max(1, draws // 3)):
            examples = rng.permutation(np.flatnonzero(kinds == kind))[:EXAMPLES]
            other_kinds.append(lesson(teacher, images, examples, [bad[kinds[bad] != kind]])[0][0])
    return [*np.mean(mixed, axis=0), *(np.mean(other_kinds, axis=0) if other_kinds else (np.nan, np.nan))]


@torch.no_grad()
def main():
    arguments = parser(__doc__)
    arguments.add_argument("--models", type=Path, required=True)
    arguments.add_argument("--draws", type=int, default=6)
    args, rows = arguments.parse_args(), []
    columns = "false rejects", "taught", "escapes", "taught", "draws used", "other kinds' escapes", "taught"
    print_row("set, in %", *columns, header=True)
    for name, folder in data_sets(args.data).items():
        (recipe,) = TrainedModel.load(args.models / name / "model", torch.device("cpu")).recipes
        (product,) = recipe.products.values()
        samples, frames, _ = load_tests(folder, recipe.geometry)
        kinds = np.array([sample.defect or "" for sample in samples])
        rows.append(measure(Teacher.of(recipe, product), score_frames(recipe, product, frames), kinds, args.draws))
        print_row(name, *(None if np.isnan(cell) else cell for cell in rows[-1]))
    print_row("mean", *np.nanmean(rows, axis=0))


if __name__ == "__main__":
    main()
