"""What marked defects teach. Each set's model is trained once, and taught many draws of its test defects.

    python benchmarks/teaching.py DATA... -o RUN.json --cache DIR --models DIR [--draws 5] [--bundles 1]

| Trial | What is taught |
|---|---|
| masks, boxes, clicks, unplaced | Ten defects with their masks, a loose box, one pixel of each, or no place |
| one kind | Up to ten of one kind. The other kinds are judged. |
| names | Five of each kind. The rejects among the others should get their kind's name. |
| untaught | Five of each kind but one, whose rejects should get no name. |
| bundles | As `masks`, but through `update`, `export` and a station's pipeline |

No defect that was taught is judged. All but `bundles` run the product's own teaching and scoring on what the other
branches found in each image, which is worked out once. A run that is started again goes on where it stopped.
"""

import json
import shutil
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from bench import TAUGHT, blank_model, start_worker

from ncedge.datasets.defects import Marked
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.export.exporter import export
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import to_input_mask, views_of
from ncedge.locating.faults import MISPLACED, fault_of_piece, faults_of_frame
from ncedge.models.device import pick_device
from ncedge.models.tensors import concatenate, prefixed, scope
from ncedge.runtime.findings import kind_of
from ncedge.runtime.pipeline import Pipeline
from ncedge.training import teaching
from ncedge.training.model import TrainedModel
from ncedge.training.run import Job, learn, update

from common import data_sets, parser, print_row, write_tables
from encoder_cache import cached_in

NAMED, RATE, LOOSE = 5, 0.05, 0.25  # examples of each kind; false rejects; a box's margin, as a share of its sides
PLACES = ("masks", "boxes", "clicks", "unplaced")


def places_of(mask):
    box, click = np.zeros_like(mask), np.zeros_like(mask)
    if mask.any():
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        dx, dy = round(LOOSE * width), round(LOOSE * height)
        box[max(0, y - dy) : y + height + dy, max(0, x - dx) : x + width + dx] = True
        click.flat[np.random.default_rng(0).choice(np.flatnonzero(mask))] = True
    return dict(zip(PLACES, (mask, box, click, np.zeros_like(mask)), strict=True))


class Trials:
    """One set, with what a model of its good images finds in each of its test images."""

    def __init__(self, model, samples):
        (self.family,) = TrainedModel.load(model, pick_device()).families
        family, geometry = self.family, self.family.geometry
        self.product, state = next(iter(family.products.values())), family.state()
        self.good, self.kinds = (
            family.held_out(self.product, self.product.kept),
            np.array([s.defect or "" for s in samples]),
        )
        self.seen, floors, self.known = [], [], []
        for sample in samples:
            (view,), locator = views_of(pixels := read_image(sample.path), geometry), geometry.locator
            embedding = family.embed(view.frame[None])
            found, mask = teaching.found_in(family, state, embedding), sample.mask(pixels.shape)
            places = places_of(mask) if sample.defect else {"unplaced": mask}
            places = {how: to_input_mask(each, view.window, geometry) > 0 for how, each in places.items()}
            self.seen.append({how: teaching.examined(family, found, torch.tensor(p)) for how, p in places.items()})
            novelty = float(self.product.distance(embedding["descriptor"]) / self.product.radius(family.config))
            lost = locator and (fault_of_piece(view.piece, view.scene, locator) or faults_of_frame(view.scene, locator))
            floors.append(max(novelty * (novelty > 1), MISPLACED * bool(lost)))  # rejected, whatever its score
            self.known.append(novelty <= 1)
        self.floors, self.found = np.array(floors), scope(concatenate([each["unplaced"] for each in self.seen]), "bad")
        self.plain = self.judged(self.product)[0]

    def judged(self, product):
        """Each test image's score and name."""
        own = self.family.branches["taught"].held_out(scope(product.stores, "taught"), {}, self.found)
        scores = product.calibration.score(
            self.family.raw(self.found | prefixed(own, "taught")), self.family.config.fusion.p
        )
        names = [
            kind_of(each, product.kinds) if known else None
            for each, known in zip(own["likeness"].numpy(), self.known, strict=True)
        ]
        return np.maximum(scores, self.floors), np.array([name or "" for name in names])

    def taught(self, shown, how="masks"):
        shown = [index for index in shown if self.known[index]]  # as an update leaves the others out
        product, seen = (
            replace(self.product, kinds=tuple(self.kinds[shown])),
            [self.seen[index][how] for index in shown],
        )
        product, outcome = teaching.teach_from(self.family, product, self.good, concatenate(seen), [*range(len(shown))])
        return *self.judged(product), outcome.used

    def compared(self, scores, judged):
        """Untaught and taught: escapes at RATE of the good test images, and escapes and false rejects as shipped."""
        good, bad = self.kinds == "", judged & (self.kinds != "")
        return [
            [100 * np.mean(x) for x in (s[bad] <= np.quantile(s[good], 1 - RATE), s[bad] <= 1, s[good] > 1)]
            for s in (self.plain, scores)
        ]

    def others(self, shown):
        return ~np.isin(np.arange(len(self.kinds)), shown)

    def ten(self, seed):
        return np.random.default_rng(seed).permutation(np.flatnonzero(self.kinds))[:TAUGHT]

    def run(self, seed):
        rng, shown = np.random.default_rng(seed), self.ten(seed)
        for how in PLACES:
            scores, _, used = self.taught(shown, how)
            yield how, self.compared(scores, self.others(shown))
            yield f"used with {how}", 100 * used
        kinds = {kind: rng.permutation(np.flatnonzero(self.kinds == kind)) for kind in np.unique(self.kinds) if kind}
        if len(kinds := {kind: own for kind, own in kinds.items() if len(own) > NAMED}) > 1:
            odd = list(kinds)[seed % len(kinds)]
            yield "one kind", self.compared(self.taught(kinds[odd][:TAUGHT])[0], self.kinds != odd)
            scores, names, _ = self.taught(shown := [index for own in kinds.values() for index in own[:NAMED]])
            rejects = self.others(shown) & np.isin(self.kinds, [*kinds]) & (scores > 1)
            yield "names", [100 * np.mean(names[rejects] == each) for each in (self.kinds[rejects], "")]
            scores, names, _ = self.taught([index for index in shown if self.kinds[index] != odd])
            yield "untaught", 100 * np.mean(names[(self.kinds == odd) & (scores > 1)] != "")


def through_bundle(trials, model, samples, seed):
    shown, taught, bundle = (
        trials.ten(seed),
        model.with_name(f"{model.name}-taught"),
        model.with_name(f"{model.name}-bundle"),
    )
    shutil.rmtree(taught, ignore_errors=True)
    shutil.copytree(model, taught)
    start = time.process_time()
    update(Job(defects=[Marked(samples[i].path, samples[i].defect, samples[i].masks) for i in shown]), taught)
    yield "seconds", time.process_time() - start
    with closing(Pipeline(export(taught, bundle, replace=True).folder)) as pipeline:
        results = [pipeline.inspect(each.path).result.without_heatmap() for each in samples]
        yield "probe error", 100 * pipeline.backend.probe_error
    scores = np.maximum([np.inf if each.score is None else each.score for each in results], trials.floors)
    yield "bundles", trials.compared(scores, trials.others(shown))
    yield "the same in PyTorch", trials.compared(trials.taught(shown)[0], trials.others(shown))


@torch.no_grad()
def measure(args, name, folder, record):
    samples, model = find_samples(folder), args.models / name
    if not all(each.masks for each in samples if each.defect):
        return
    if len(record["masks"]) >= args.draws and len(record["bundles"]) >= args.bundles:
        return
    with cached_in(args.cache):
        if not model.exists():
            learn(new := replace(blank_model("default", None), families=[]), Job(find_good_images([folder])))
            new.save(model)
        trials = Trials(model, samples)
    found = [pair for seed in range(len(record["masks"]), args.draws) for pair in trials.run(seed)]
    for seed in range(len(record["bundles"]), args.bundles):
        found += through_bundle(trials, model, samples, seed)
    for key, figures in found:
        record[key].append(figures)


def print_tables(run):
    def means(key, without=""):
        return {
            name: np.mean(each[key], axis=0) for name, each in sorted(run.items()) if each.get(key) and name != without
        }

    print_row("set", "untaught", *PLACES, "spread of `masks`", header=True)
    for name, plain in means("masks").items():
        change = [np.diff(np.array(each)[:, 0]).item() for each in run[name]["masks"]]
        print_row(name, float(plain[0, 0]), *(float(means(how)[name][1, 0]) for how in PLACES), float(np.std(change)))
    print_row("trial", "sets", "escapes at 5%", "cut", "escapes as shipped", "cut", "false rejects", header=True)
    rows = [(key, "") for key in (*PLACES, "one kind", "bundles", "the same in PyTorch")]
    for key, without in rows + [(how, "ballscrew") for how in PLACES]:
        if sets := means(key, without):
            old, new = np.mean([*sets.values()], axis=0)
            moves, cuts = (
                [f"{a:.1f} → {b:.1f}" for a, b in zip(old, new, strict=True)],
                1 - new[:2] / old[:2].clip(1e-9),
            )
            label = key + f", without `{without}`" * bool(without)
            print_row(label, len(sets), moves[0], f"{cuts[0]:.0%}", moves[1], f"{cuts[1]:.0%}", moves[2])
    print_row("set", "named rightly, %", "not named, %", "an untaught kind named, %", header=True)
    named = {name: [*each.tolist(), float(means("untaught")[name])] for name, each in means("names").items()}
    for name, row in (named | {"**mean**": np.mean([*named.values()], axis=0).tolist()}).items() if named else ():
        print_row(name, *row)
    print_row("set", "processor seconds to teach ten", "error on the probes, %", header=True)
    for name, seconds in means("seconds").items():
        print_row(name, float(seconds), float(means("probe error")[name]))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("-o", "--output", type=Path, required=True)
    arguments.add_argument("--cache", type=Path, required=True, help="as for bench.py")
    arguments.add_argument("--models", type=Path, required=True, help="a folder for the models and bundles")
    arguments.add_argument("--draws", type=int, default=5)
    arguments.add_argument("--bundles", type=int, default=0, help="draws that are also judged through a bundle")
    args, run = arguments.parse_args(), {}
    start_worker()
    with suppress(FileNotFoundError):
        run = json.loads(args.output.read_text())
    for name, folder in data_sets(args.data).items():
        run[name] = defaultdict(list, run.get(name, {}))
        measure(args, name, folder, run[name])
        args.output.write_text(json.dumps(run))
    print_tables(run)
    write_tables(args)


if __name__ == "__main__":
    main()
