"""What the benchmark scripts share."""

import argparse
import os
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


def parser(description):
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("data", type=Path, nargs="+", help="data set folders, or a folder of them")
    return arguments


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
    """The recipe of a model that is trained in this process, on images of one product or with one input."""
    from ncedge.training.commands import new_model

    return new_model(paths, preset, config)[0].recipes[0]


def cache_embeddings():
    """From now on, encode each frame once for all models with the same input and encoders. Returns how to forget."""
    from ncedge.models.tensors import concatenate
    from ncedge.training.recipe import RecipeModel

    embed, cache = RecipeModel.embed, {}

    def cached(recipe, frames):
        keys = [(hash(frame.tobytes()), recipe.geometry.light, *recipe.config.branches) for frame in frames]
        pairs = zip(keys, frames, strict=True)
        cache.update({key: embed(recipe, frame[None]) for key, frame in pairs if key not in cache})
        return concatenate([cache[key] for key in keys])

    RecipeModel.embed = cached
    return cache.clear


def print_row(*cells, header=False):
    """A row of a Markdown table."""
    text = ["" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("\n" * header + "| " + " | ".join(text) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)
