"""An anomalib model's accuracy, by the same metrics as bench.py.

python benchmarks/peer_accuracy.py DATA... --peer peer/bin/python --ours RUN.json [--kind patchcore]

RUN.json is from bench.py. anomalib sets no limit for a false-reject rate, so on each set it gets the
lowest limit that rejects no more good test images than ncedge did. That hindsight is in its favour.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from ncedge.datasets.layouts import find_samples
from ncedge.evaluation.metrics import PixelTally
from ncedge.imaging.decoding import read_image

from common import auroc, data_sets, parser, print_row, write_tables


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--peer", required=True, help="a Python with anomalib")
    arguments.add_argument("--ours", type=Path, required=True)
    arguments.add_argument("--kind", default="anomalydino")
    args, rows = arguments.parse_args(), []
    print_row("set", "escapes", "image AUROC", "pixel AUROC", "pixel AP", "AUPRO", header=True)
    for name, folder in data_sets(args.data).items():
        with tempfile.TemporaryDirectory() as scratch:
            command = [args.peer, Path(__file__).with_name("peer.py"), args.kind, folder, scratch, "--maps"]
            subprocess.run(command, check=True, stdout=sys.stderr)
            found = dict(np.load(Path(scratch, "maps.npz")))
        by_path, tally = {str(sample.path): sample for sample in find_samples(folder)}, PixelTally()
        samples = [by_path[path] for path in found["paths"]]
        for sample, values in zip(samples, found["maps"], strict=True):
            if (mask := sample.mask(shape := read_image(sample.path).shape)) is not None:
                tally.add(cv2.resize(values, shape[1::-1]), mask)
        defective = np.array([bool(sample.defect) for sample in samples])
        ours = json.loads(args.ours.read_text())[f"given/{name}/0"]
        scores, allowed = found["scores"], np.sum(np.array(ours["rejected"]) > ours["defective"])
        passed = scores[defective] <= np.sort(scores[~defective])[::-1][allowed]
        pixels = [share and 100 * share for share in tally.metrics().values()]
        rows.append([100 * passed.mean(), auroc(scores, defective), *pixels])
        print_row(name, f"{passed.sum()}/{len(passed)}", *rows[-1][1:])
    escapes, *means = np.nanmean(np.array(rows, float), axis=0)
    print_row("all", f"{escapes:.1f}%", *means)
    write_tables(args)


if __name__ == "__main__":
    main()
