"""Tables from runs of bench.py. A change is kept only if the interval of its gain excludes zero.

    python benchmarks/compare.py RUN.json                    each set's figures in each view
    python benchmarks/compare.py RUN.json --against OLD.json...  its gain over other runs, each named after its file
    python benchmarks/compare.py RUN.json --ablate           the gain from each branch, and from matching their medians
    python benchmarks/compare.py RUN.json --rates            what is rejected when other rates are asked for
    python benchmarks/compare.py RUN.json --dirty            what defects among the good images cost

Intervals hold 95%. They come from a paired bootstrap: sets are drawn with replacement, and then each one's images.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from ncedge.calibration.confidence import rate_bounds
from ncedge.calibration.limits import calibrate, supported_rate
from ncedge.locating.faults import MISPLACED
from ncedge.settings.config import Fusion

from common import add_write_option, print_row, write_tables

DRAWS = 1000
VIEWS = {"given": "as given", "dealt": "dealt again", "few": "20 images", "taught": "ten defects taught"}


def load(path):
    """Trials by view, and then by set."""
    views = defaultdict(lambda: defaultdict(dict))
    for key, trial in json.loads(path.read_text()).items():
        view, name, seed = key.split("/")
        views[view][name][seed] = trial
    return views


def figures(trial, weights=None):
    """(3, draws) AUROC, false rejects and escapes in percent, with each image counted as often as it was drawn."""
    scores, bad, rejected = (np.array(trial[name]) for name in ("scores", "defective", "rejected"))
    weights = np.ones((1, len(bad))) if weights is None else weights
    good_share, bad_share = (weights[:, kind] / weights[:, kind].sum(1, keepdims=True) for kind in (~bad, bad))
    above = (scores[bad, None] > scores[~bad]) + (scores[bad, None] == scores[~bad]) / 2
    auroc = ((bad_share @ above) * good_share).sum(1)
    return 100 * np.array([auroc, good_share @ rejected[~bad], bad_share @ ~rejected[bad]])


def gain(ours, theirs):
    """(3, 3): for each figure, the mean difference over the sets and its interval. Each is trials by set and seed."""
    rng, points, drawn = np.random.default_rng(0), [], []
    for name in sorted(ours.keys() & theirs.keys()):
        pairs = [(ours[name][seed], theirs[name][seed]) for seed in sorted(ours[name].keys() & theirs[name].keys())]
        if not (
            pairs := [
                (one, on_images(other, one["images"])) for one, other in pairs if "scores" in one and "scores" in other
            ]
        ):
            continue
        bad = np.array(pairs[0][0]["defective"])  # good images come first
        weights = np.hstack([rng.multinomial(n, np.full(n, 1 / n), DRAWS) for n in ((~bad).sum(), bad.sum())])
        points.append(np.mean([figures(one) - figures(other) for one, other in pairs], axis=0)[:, 0])
        drawn.append(np.mean([figures(one, weights) - figures(other, weights) for one, other in pairs], axis=0))
    sets = rng.integers(len(drawn), size=(len(drawn), DRAWS))
    means = np.take_along_axis(np.array(drawn), sets[:, None], axis=0).mean(0)
    return np.c_[np.mean(points, axis=0), np.quantile(means, [0.025, 0.975], axis=1).T]


def on_images(trial, images):
    places = [trial["images"].index(image) for image in images]
    return {name: np.array(trial[name])[places] for name in ("scores", "defective", "rejected")}


def refused(trial, without=None, rate=None, **fusion):
    """A trial fused and calibrated again from its raw scores, by the product's own code. What it learned stays."""
    if "raw" not in trial:
        return trial
    weights = np.array([weight * (name != without) for name, weight in trial["branches"]])
    settings, held_out = Fusion(**trial["settings"]["fusion"] | fusion), np.array(trial["held_out"])
    set_aside = len(trial["set_aside"]) / (len(trial["set_aside"]) + trial["learned"])
    rate = rate or trial["settings"]["false_reject"]
    calibration = calibrate(held_out, np.array(trial["floors"]), weights, settings, rate, set_aside)
    scores = calibration.score(np.array(trial["raw"]), settings.p)
    scores = np.maximum(scores, MISPLACED * np.array(trial.get("misplaced", False)))
    return trial | {"scores": scores, "rejected": scores > 1}


def changed(trials, **how):
    return {name: {seed: refused(trial, **how) for seed, trial in seeds.items()} for name, seeds in trials.items()}


def with_interval(row):
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*row).replace("-", "−")


def print_sets(run):
    views = [view for view in VIEWS if view in run]
    print_row("set", *(f"{VIEWS[view]}: AUROC | false rejects, % | escapes, %" for view in views), header=True)
    rows = {
        name: np.concatenate([np.mean([figures(each)[:, 0] for each in run[view][name].values()], 0) for view in views])
        for name in sorted(run[views[0]])
    }
    for name, row in (rows | {"**mean**": np.mean([*rows.values()], axis=0)}).items():
        print_row(name, *row.tolist())


def print_gains(label, rows):
    print_row(label, "view", "AUROC", "false rejects, points", "escapes, points", header=True)
    for name, view, ours, theirs in rows:
        print_row(name, VIEWS[view], *map(with_interval, gain(ours, theirs)))


def ablations(run):
    trials = [trial for seeds in run[min(run.keys() & VIEWS)].values() for trial in seeds.values()]
    removals = {f"`{name}`": {"without": name} for trial in trials for name, weight in trial["branches"] if weight}
    for name, how in (removals | {"matched medians": {"median": None}}).items():
        for view in (view for view in list(VIEWS)[:3] if view in run):
            yield name, view, changed(run[view]), changed(run[view], **how)
    if "taught" in run:
        yield "`taught`", "taught", run["taught"], run["given"]


def print_rates(run):
    print_row("asked for", "sets that support it", "false rejects", "95% confidence", "escapes", header=True)
    for rate in (0.01, 0.05, 0.1):
        sets = [[*seeds.values()] for seeds in changed(run["dealt"], rate=rate).values()]
        sets = [each for each in sets if supported_rate(len(each[0]["held_out"]), rate) <= rate + 1e-9]
        trials = [trial for each in sets for trial in each]
        good = np.concatenate([trial["rejected"][~np.array(trial["defective"])] for trial in trials])
        interval = "{:.1%} to {:.1%}".format(*rate_bounds(int(good.sum()), len(good)))
        escapes = np.mean([figures(trial)[2] for trial in trials])
        print_row(f"{rate:.0%}", len(sets), f"{good.sum()} of {len(good)}", interval, f"{escapes:.1f}%")


def print_dirty(run):
    print_row("defective", "sets that stop", "defects set aside in the others", "their escapes, points", header=True)
    for view in sorted((view for view in run if view.startswith("dirty")), key=len):
        trials = [trial for seeds in run[view].values() for trial in seeds.values()]
        on = [trial for trial in trials if "scores" in trial]
        found = sum(path.startswith("test") for trial in on for path in trial["set_aside"])
        rise = with_interval(gain(run[view], run["given"])[2])
        print_row(f"{view.removeprefix('dirty')}%", f"{len(trials) - len(on)} of {len(trials)}", found, rise)


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("run", type=Path)
    arguments.add_argument("--against", type=Path, nargs="+", default=[])
    for flag in ("--ablate", "--rates", "--dirty"):
        arguments.add_argument(flag, action="store_true")
    args = add_write_option(arguments).parse_args()
    run, others = load(args.run), {path.stem.replace("_", " "): load(path) for path in args.against}
    rows = [(name, view, run[view], old[view]) for name, old in others.items() for view in VIEWS if view in old]
    if args.ablate or rows:
        print_gains("gain from" if args.ablate else "gain over", [*(ablations(run) if args.ablate else ()), *rows])
    elif args.rates:
        print_rates(run)
    elif args.dirty:
        print_dirty(run)
    else:
        print_sets(run)
    write_tables(args)


if __name__ == "__main__":
    main()
