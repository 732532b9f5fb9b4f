"""The engines of `ncedge gpu-check` beside PyTorch on this machine's GPU, as a table for docs/figures.md.

python benchmarks/gpu.py MODEL BUNDLE
"""

import json
import subprocess
import sys
from pathlib import Path

from ncedge.diagnostics.gpu_check import check_gpu

from common import print_row

RUNS = 300


def time_pytorch(model, bundle, precision):
    options = ["--pytorch", model, "--precision", precision, "--json", "--runs", str(RUNS)]
    child = subprocess.run([sys.executable, "-m", "ncedge", "bench", bundle, *options], stdout=subprocess.PIPE)
    return None if child.returncode else json.loads(child.stdout)


def main():
    model, bundle = sys.argv[1:]
    ways = [("torch", precision, time_pytorch(model, bundle, precision)) for precision in ("fp32", "auto")]
    for trial in check_gpu(Path(bundle), [], RUNS, Path("ncedge-gpu.json"))["trials"]:
        ways.append((trial["backend"], trial["precision"], None if trial["error"] else trial["timing"]))
    print_row("backend", "precision", "device", "p50, ms", "p99, ms", "speed against the first row", header=True)
    baseline = None
    for backend, precision, found in ways:
        if not found:
            print_row(backend, precision, "failed", "", "", "")
            continue
        baseline = baseline or found["p50_ms"]
        device = " ".join(filter(None, (found["device"], found["power_mode"])))
        speed = f"{baseline / found['p50_ms']:.1f}×"
        print_row(backend, found["precision"], device, found["p50_ms"], found["p99_ms"], speed)


if __name__ == "__main__":
    main()
