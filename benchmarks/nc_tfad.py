"""NC-TFAD's protocol: one pass over all categories, the loss ablation and three batch compositions.

    python benchmarks/nc_tfad.py DATA... [--backbone NAME] [--seeds N]

The full method runs through ncedge's own training. The variants learn its class tokens again from one
other random start, so compare them with each other. The last table gives each category's image AUROC.
"""

import logging
from collections import defaultdict
from itertools import zip_longest

import cv2
import numpy as np
import torch

from ncedge.branches.collapse import branch as collapse_branch
from ncedge.branches.collapse.branch import Collapse
from ncedge.branches.collapse.stream import learn_batch, learn_stream, rehearse
from ncedge.datasets.layouts import find_good_images
from ncedge.evaluation.metrics import PixelTally, Ranking
from ncedge.imaging.decoding import read_image
from ncedge.runtime.regions import final_map
from ncedge.settings.loading import load_config

from common import auroc, cache_embeddings, data_sets, learn, load_tests, parser, print_row, write_tables

PAPER = {  # image AUROC from its tables I and II, in the order of its streams
    "tile": 96.1, "transistor": 57.9, "toothbrush": 91.1, "leather": 100.0, "carpet": 88.4, "wood": 81.3, "pill": 84.6,
    "hazelnut": 93.3, "capsule": 69.4, "cable": 65.8, "bottle": 99.8, "zipper": 69.6, "grid": 87.8, "screw": 68.1,
    "metal_nut": 78.8,
    "chewinggum": 90.2, "macaroni1": 67.4, "macaroni2": 74.2, "pcb4": 84.7, "cashew": 85.7, "capsules": 62.4,
    "pcb2": 66.4, "candle": 75.6, "pipe_fryum": 92.6, "fryum": 81.1, "pcb3": 66.4, "pcb1": 85.4,
}  # fmt: skip
LOSSES = {
    "NC loss alone": {"inter": 0, "intra": 0, "contrastive": 0},
    "+ regularisation": {"contrastive": 0},
    "+ FNCC": {"inter": 0, "intra": 0},
    "+ both": {},
}


REPLAY = 1024
BY_CATEGORY = ("NC-TFAD", f"`replay: {REPLAY}`", "learned alone", "cosine")


def image_metrics(scores, labels):
    """Final AUROC and AP, and the AUROC of the categories before the last."""
    rankings = [Ranking.of(*pair) for pair in zip(scores, labels, strict=True)]
    aurocs = [ranking.auroc() for ranking in rankings]
    return (
        np.mean(aurocs),
        np.mean([ranking.average_precision() for ranking in rankings]),
        np.mean(aurocs[:-1] or aurocs),
    )


def pixel_metrics(samples, outputs, config):
    tally = PixelTally()
    for index, sample in enumerate(samples):
        shape = read_image(sample.path).shape
        if (mask := sample.mask(shape)) is not None:
            values = final_map({name: output[index] for name, output in outputs.items()}, config.region_filter)
            tally.add(cv2.resize(values, shape[1::-1]), mask)
    return list(tally.metrics().values())


def relearn(pairs, batches, config, seed):
    """A projection learned from (images, 2, d) recorded tokens, in these batches."""
    torch.manual_seed(seed)
    shared = {}
    for batch in batches:
        learn_batch(shared, *pairs[list(batch)].unbind(1), config)
    rehearse(shared, config)
    return {name: shared[name][None] for name in ("projection", "etf")}


def confidences(tokens, state):
    return Collapse.confidence(tokens, state).cpu().numpy()


def alignment(pairs, tokens, defective):
    """The cosine between the mean shifts that synthetic damage and real defects give the class token."""
    real = tokens[defective].mean(0) - tokens[~defective].mean(0)
    return float(torch.cosine_similarity((pairs[:, 1] - pairs[:, 0]).mean(0), real, 0))


def compositions(lengths, size, rng):
    """Batches of stream positions: as the stream came, and as the paper's three arrangements."""

    def cut(order):
        return [order[start : start + size] for start in range(0, len(order), size)]

    groups = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return {
        "stream": cut(np.arange(sum(lengths))),
        "random batches": cut(rng.permutation(sum(lengths))),
        "homogeneous batches": [batch for group in groups for batch in cut(group)],
        "balanced batches": cut([index for turn in zip_longest(*groups) for index in turn if index is not None]),
    }


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--backbone")
    arguments.add_argument("--seeds", type=int, default=3)
    cache_embeddings()
    args, rows, pixels, pairs = arguments.parse_args(), defaultdict(list), [], []
    sets, categories, false_rejects = data_sets(args.data), [], []
    stated = {name: PAPER.get(name.removeprefix("mvtec_"), np.nan) for name in sets}
    in_order = sorted(sets, key=lambda name: [*PAPER, name.removeprefix("mvtec_")].index(name.removeprefix("mvtec_")))
    names = list(sets) if np.isnan([*stated.values()]).any() else in_order
    logging.disable(logging.WARNING)

    def recording(shared, stream, config):
        pairs.append(stream)
        learn_stream(shared, stream, config)

    collapse_branch.learn_stream = recording
    for seed in range(args.seeds):
        rng, config = np.random.default_rng(seed), load_config("nc-tfad", backbone=args.backbone, seed=seed)
        segments = [list(rng.permutation(find_good_images([sets[name]]))) for name in names]
        pairs.clear()
        model = learn([path for segment in segments for path in segment], "nc-tfad", config)

        samples, frames, labels = zip(*(load_tests(sets[name], model.geometry) for name in names), strict=True)
        outputs = [model.predict(each, model.state()) for each in frames]
        rows["NC-TFAD"].append(image_metrics([each["score"] for each in outputs], labels))
        marked = [pair for pair in zip(samples, outputs, strict=True) if any(sample.masks for sample in pair[0])]
        pixels.append(np.mean([pixel_metrics(*pair, config) for pair in marked], axis=0))

        tokens, settings = [model.embed(each)["nc.summary"] for each in frames], config.branches["nc"]
        batches = compositions(list(map(len, segments)), settings.batch // 2, rng)
        stream = batches.pop("stream")
        variants = {label: (stream, settings.model_copy(update=off)) for label, off in LOSSES.items()}
        variants |= {label: (order, settings) for label, order in batches.items()}
        variants[BY_CATEGORY[1]] = (stream, settings.model_copy(update={"replay": REPLAY}))
        recorded = torch.cat(pairs)
        for label, variant in variants.items():
            state = relearn(recorded, *variant, seed)
            scores = [confidences(each, state) for each in tokens]
            rows[label].append(image_metrics(scores, labels))

        categories.append([])
        for index, own in enumerate(recorded.split(list(map(len, segments)))):
            alone = relearn(own, compositions([len(own)], settings.batch // 2, rng)["stream"], settings, seed)
            found = (outputs[index]["score"], scores[index], confidences(tokens[index], alone))
            cosine = alignment(recorded, tokens[index], labels[index])
            categories[-1].append([*(auroc(each, labels[index]) for each in found), cosine])
        good = np.concatenate([each["score"][~bad] for each, bad in zip(outputs, labels, strict=True)])
        false_rejects.append(np.mean(good > 1))

    def spread(runs):
        return [f"{100 * np.mean(column):.1f} ± {100 * np.std(column):.1f}" for column in np.transpose(runs)]

    print_row("variant", "image AUROC", "image AP", "old-category AUROC", header=True)
    for label, runs in rows.items():
        print_row(label, *spread(runs))
    print_row("pixel AUROC", "pixel AP", "AUPRO", header=True)
    print_row(*spread(pixels))
    print_row("set", "the paper", *BY_CATEGORY, header=True)
    table = np.c_[[stated[name] for name in names], np.mean(categories, axis=0)]
    for name, (paper, *figures, cosine) in zip(
        [*names, "**mean**"], [*table.tolist(), table.mean(0).tolist()], strict=True
    ):
        print_row(name, None if np.isnan(paper) else paper, *figures, f"{cosine:.2f}".replace("-", "−"))
    print(f"\n{np.mean(false_rejects):.1%} false rejects, where {config.false_reject:.1%} were asked for")
    write_tables(args)


if __name__ == "__main__":
    main()
