"""The fusion paper's protocol and its ablation, in PyTorch: one model for each category, judged by image AUROC.

    python benchmarks/fusion_paper.py DATA... --cache DIR [--bf16] [--config FILE] [--count NAME...]

DATA may be a full copy of MVTec AD or LOCO. A category with logical defects gets the preset `fusion`, and any other
gets `structural`. Scores are kept in the cache, so a run that is started again goes on where it stopped.
"""

import logging
import zlib
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata

from ncedge.branches import memory
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.fusion import p_norm
from ncedge.models.device import pick_device
from ncedge.models.encoders import Cnn, Transformer
from ncedge.settings.loading import load_config

from common import auroc, data_sets, learn, load_tests, parser, print_row, write_tables
from encoder_cache import cached_in

LOGICAL = "logical_anomalies"
PAPER = {  # its tables 5 and 2
    "bottle": 100.0, "cable": 95.3, "capsule": 99.2, "carpet": 99.9, "grid": 100.0, "hazelnut": 100.0, "leather": 100.0,
    "metal_nut": 100.0, "pill": 98.6, "screw": 96.5, "tile": 100.0, "toothbrush": 96.9, "transistor": 100.0,
    "wood": 99.8, "zipper": 100.0,
    "breakfast_box": 99.4, "juice_bottle": 92.7, "pushpins": 89.2, "screw_bag": 77.2, "splicing_connectors": 86.5,
}  # fmt: skip
RULES = {  # its table 3, each from (images, branches) calibrated scores
    "plain sum": lambda scores: scores.sum(1),
    "rank-max": lambda scores: rankdata(scores, axis=0).max(1),
    "top-2 ranks": lambda scores: np.sort(rankdata(scores, axis=0))[:, -2:].sum(1),
}


def use_bf16():
    def halved(forward):
        def run(encoder, pixels):
            for module in encoder.modules():
                if isinstance(module, torch.nn.Linear):
                    module.bfloat16()
            with torch.autocast(pick_device().type, torch.bfloat16):
                return forward(encoder, pixels)

        return run

    for encoder in (Transformer, Cnn):
        encoder.forward = halved(encoder.forward)
    memory.PatchMemory.search_dtype = torch.bfloat16


def branch_scores(folder, preset, config, cache):
    """(test images, branches) calibrated scores."""
    file = cache / f"{folder.resolve().name}-{zlib.crc32(config.model_dump_json().encode()):08x}.npy"
    if not file.exists():
        with cached_in(cache):
            family = learn(find_good_images([folder]), preset, config)
            np.save(file, family.predict(load_tests(folder, family.geometry)[1], family.state())["branches"])
    return np.load(file)


def variants(scores, config):
    """Each variant's fused scores, by name."""
    p, names = config.fusion.p, list(config.branches)
    found = {"all branches": p_norm(scores, p)} | {f"`{name}` alone": scores[:, i] for i, name in enumerate(names)}
    if len(names) > 2:
        found |= {f"without `{name}`": p_norm(np.delete(scores, i, 1), p) for i, name in enumerate(names)}
    return found | {name: rule(scores) for name, rule in RULES.items()}


def validated(scores, bad, p):
    """AUROC if half of the good images stand in for the paper's validation set, and only the other half are judged."""
    halves = (np.flatnonzero(~bad)[start::2] for start in (0, 1))
    found = []
    for half in halves:
        fused = p_norm(scores / np.quantile(scores[half], 0.99, axis=0).clip(min=1), p)
        found.append(auroc(np.delete(fused, half), np.delete(bad, half)))
    return np.mean(found)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--cache", type=Path, required=True, help="up to 8 MB for each image")
    arguments.add_argument("--bf16", action="store_true", help="encode and search in BF16, to save a CPU time")
    arguments.add_argument("--config", type=Path)
    arguments.add_argument("--count", nargs="+", default=[], metavar="NAME", help="as for `ncedge train`")
    args, tables = arguments.parse_args(), {}
    logging.disable(logging.WARNING)
    if args.bf16:
        use_bf16()
    for name, folder in data_sets(args.data).items():
        kinds = np.array([sample.defect or "" for sample in find_samples(folder)])
        preset = "fusion" if LOGICAL in kinds else "structural"
        config = load_config(preset, args.config, counts=args.count if preset == "fusion" else [])
        branches = branch_scores(folder, preset, config, args.cache / ("bf16" if args.bf16 else ""))
        found = variants(branches, config)
        columns = (
            {name: kinds != ""} if preset == "structural" else {f"{name}, {k}": kinds == k for k in set(kinds) - {""}}
        )
        for label, bad in sorted(columns.items()):
            judged, stated = bad | (kinds == ""), preset == "structural" or label.endswith(LOGICAL)
            column = {"the paper": PAPER.get(name.removeprefix("mvtec_"), np.nan) if stated else np.nan}
            column |= {variant: auroc(scores[judged], bad[judged]) for variant, scores in found.items()}
            column["with a validation set"] = validated(branches[judged], bad[judged], config.fusion.p)
            tables.setdefault(preset, {})[label.replace("_anomalies", " defects")] = column
    for preset, columns in tables.items():
        print_row(f"`{preset}`", *columns, *["mean"] * (len(columns) > 1), header=True)
        for variant in next(iter(columns.values())):
            figures = [float(column[variant]) for column in columns.values()]
            figures += [np.mean(figures)] * (len(columns) > 1)
            print_row(variant, *(None if np.isnan(figure) else figure for figure in figures))
    write_tables(args)


if __name__ == "__main__":
    main()
