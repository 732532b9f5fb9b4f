"""Every way to run one bundle on this machine's GPU, as a table for docs/figures.md.

python benchmarks/gpu.py MODEL BUNDLE
"""

import json
import subprocess
import sys

from common import print_row


def main():
    model, bundle = sys.argv[1:]
    ways = [["--pytorch", model], ["--backend", "cuda"], ["--backend", "tensorrt"]]
    print_row("backend", "precision", "device", "p50, ms", "p99, ms", "speed against the first row", header=True)
    baseline = None
    for options in ([*way, "--precision", precision] for way in ways for precision in ("fp32", "auto")):
        command = [sys.executable, "-m", "ncedge", "bench", bundle, "--json", "--runs", "300", *options]
        child = subprocess.run(command, stdout=subprocess.PIPE)
        if child.returncode:
            print_row(" ".join(options), "failed", "", "", "", "")
            continue
        found = json.loads(child.stdout)
        baseline = baseline or found["p50_ms"]
        device = " ".join(filter(None, (found["device"], found["power_mode"])))
        print_row(
            found["backend"],
            found["precision"],
            device,
            found["p50_ms"],
            found["p99_ms"],
            f"{baseline / found['p50_ms']:.1f}×",
        )


if __name__ == "__main__":
    main()
