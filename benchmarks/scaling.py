"""Training's cost and latency at ten times the images, and the runtime's memory over many frames.

python benchmarks/scaling.py [--images N] [--frames N] [--preset NAME]

It draws its own images.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from ncedge import Inspector
from ncedge.demo.drawing import draw_part
from ncedge.imaging.decoding import write_image

from common import print_row, run_ncedge


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def print_memory(bundle, frames, count):
    print_row("frames", "resident memory, MB", header=True)
    with Inspector(bundle) as inspector:
        for index in range(1, count + 1):
            inspector.inspect(frames[index % len(frames)])
            if index in (100, count // 2, count):
                print_row(index, resident_mb())


def latencies(bundles, frames):
    """Each bundle's median milliseconds, taking turns."""
    inspectors = list(map(Inspector, bundles))
    turns = [[[each.inspect(frame).latency_ms for frame in frames] for each in inspectors] for _ in range(15)]
    return np.median(turns, axis=(0, 2))


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=100)
    arguments.add_argument("--frames", type=int, default=10_000)
    arguments.add_argument("--preset", default="default")
    args, rng = arguments.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for index in range(10 * args.images):
            write_image(root / f"good/{index // args.images}/{index}.jpg", draw_part(rng)[0])
        frames = [draw_part(rng, defect)[0] for defect in (None, "scratch") * 5]
        rows = []
        for count, images in ((args.images, root / "good/0"), (10 * args.images, root / "good")):
            cost = run_ncedge("train", images, "-o", root / "model", "--force", "--preset", args.preset)
            run_ncedge("export", root / "model", "-o", root / f"bundle-{count}", "--target", "onnx")
            rows.append((count, *map(round, cost), next(root.glob("model/state*")).stat().st_size / 1e6))
        bundles = [root / f"bundle-{count}" for count, *_ in rows]
        print_memory(bundles[-1], frames, args.frames)
        print_row("images", "training, s", "peak memory, MB", "learned state, MB", "p50, ms", header=True)
        for row, latency in zip(rows, latencies(bundles, frames), strict=True):
            print_row(*row, latency)


if __name__ == "__main__":
    main()
