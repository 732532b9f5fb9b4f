"""What the benchmark scripts share."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

from ncedge.datasets.layouts import find_samples
from ncedge.evaluation.metrics import Ranking
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess

FIGURES = Path(__file__).parent.parent / "docs/figures.md"
_printed = []


def parser(description):
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("data", type=Path, nargs="+", help="data set folders, or a folder of them")
    return add_write_option(arguments)


def add_write_option(arguments):
    arguments.add_argument("--write", metavar="NAME", help="also put the tables into docs/figures.md, under this name")
    return arguments


def write_tables(args):
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->` by the tables that were printed."""
    if args.write:
        tables = f"<!-- {args.write} -->\n\n" + "\n".join(_printed).strip() + "\n\n<!-- end -->"
        text, found = re.subn(
            rf"(?s)<!-- {re.escape(args.write)} -->.*?<!-- end -->", lambda _: tables, FIGURES.read_text("utf-8")
        )
        FIGURES.write_text(text, "utf-8") if found else sys.exit(f"{FIGURES} has no place named {args.write}")


def data_sets(folders):
    """Each folder that is one product's data set, by name."""

    def is_set(folder):
        return any((folder / name).is_dir() for name in ("train", "Data"))

    nested = ([folder] if is_set(folder) else sorted(folder.iterdir()) for folder in folders)
    return {folder.resolve().name: folder for group in nested for folder in group if is_set(folder)} or sys.exit(
        "no data set found"
    )


def run_ncedge(*arguments):
    """Run a command, and return its seconds and peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "ncedge", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"ncedge {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def load_tests(folder, geometry):
    """A data set's samples, their frames as the model takes them, and which are defective."""
    samples = find_samples(folder)
    frames = np.stack([preprocess(read_image(sample.path), geometry) for sample in samples])
    return samples, frames, np.array([sample.defect is not None for sample in samples])


def auroc(scores, defective):
    return 100 * Ranking.of(np.asarray(scores), defective).auroc()


def learn(paths, preset, config):
    """The family of a model that is trained in this process, on images of one product or with one input."""
    from ncedge.models.device import pick_device
    from ncedge.training import run
    from ncedge.training.model import TrainedModel

    run.learn(model := TrainedModel.blank(preset, config, pick_device()), run.Job(paths))
    return model.families[0]


def cache_embeddings():
    """From now on, encode each frame once for all models with the same input and encoders. Returns how to forget."""
    from ncedge.models.tensors import concatenate
    from ncedge.training.family import LearnedFamily

    embed, cache = LearnedFamily.embed, {}

    def cached(family, frames):
        keys = [(hash(frame.tobytes()), family.geometry.light, *family.config.branches) for frame in frames]
        pairs = zip(keys, frames, strict=True)
        cache.update({key: embed(family, frame[None]) for key, frame in pairs if key not in cache})
        return concatenate([cache[key] for key in keys])

    LearnedFamily.embed = cached
    return cache.clear


def print_row(*cells, header=False):
    """A row of a Markdown table."""
    text = ["" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    row = "| " + " | ".join(text) + " |"
    _printed.append("\n" * header + row + ("\n" + "|---" * (row.count("|") - 1) + "|") * header)
    print(_printed[-1], flush=True)
