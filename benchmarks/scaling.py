"""Training's cost at ten times the images, and the runtime's memory over many frames. Draws its own images.

python benchmarks/scaling.py [--images N] [--frames N] [--preset NAME]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from ncedge import Inspector
from ncedge.demo.drawing import draw_part
from ncedge.runtime.images import write_image

from common import print_row, run_ncedge


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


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
        print_row("images", "training, s", "peak memory, MB", "learned state, MB", header=True)
        for count, images in ((args.images, root / "good/0"), (10 * args.images, root / "good")):
            cost = run_ncedge("train", images, "-o", root / "model", "--force", "--preset", args.preset)
            print_row(count, *map(round, cost), next(root.glob("model/state*")).stat().st_size / 1e6)
        if not args.frames:
            return
        run_ncedge("export", root / "model", "-o", root / "bundle", "--target", "onnx")
        frames = [draw_part(rng, defect)[0] for defect in (None, "scratch") * 5]
        print_row("frames", "resident memory, MB", header=True)
        with Inspector(root / "bundle") as inspector:
            for index in range(1, args.frames + 1):
                inspector.inspect(frames[index % len(frames)])
                if index in (100, args.frames // 2, args.frames):
                    print_row(index, resident_mb())


if __name__ == "__main__":
    main()
