"""ncedge beside anomalib, on the same images and machine, taking turns.

    python -m venv peer && peer/bin/pip install "anomalib[openvino]" onnxruntime
    python benchmarks/versus_anomalib.py DATASET... --peer peer/bin/python [--work DIR]

Each anomalib model runs from its own ONNX export. Training is timed from the start of its process, one at a time, and
start-up is that of a second start. A folder given as --work keeps anomalib's exports for the next run.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ncedge.datasets.layouts import find_samples

from common import auroc, data_sets, parser, print_row, run_ncedge, write_tables

HERE = Path(__file__).parent
TURN = 12  # images before the next contestant's turn
BASELINE = "anomalydino"
INSTRUCTIONS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_tile", "asimddp")


class Contestant:
    def __init__(self, python, runtime, artefact, folder, training):
        self.command, self.folder = [python, HERE / "worker.py", runtime, artefact], folder
        self.training, self.scores, self.milliseconds = training, [], []

    def start(self, first_image):
        began = time.perf_counter()
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=self.folder
        )
        self.ask([first_image])
        self.start_s = time.perf_counter() - began

    def stop(self):
        self.process.communicate()

    def ask(self, paths):
        print(json.dumps([str(path.resolve()) for path in paths]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.command[-1]} did not run"))

    def take_turn(self, paths):
        time.sleep(0.2)  # the last contestant's threads spin for a while
        answer = self.ask([paths[0], *paths])
        self.scores += answer["scores"][1:]
        self.milliseconds += answer["ms"][1:]
        self.memory_mb = answer["memory_mb"]


def train_peer(args, kind, data, folder, first_image):
    """Its contestants by name. Only an export that is new needs a first start, which fills a cache."""
    new = not any(folder.rglob("*.onnx"))
    command = [args.peer, HERE / "peer.py", kind, data, folder, *["--export"] * new, "--started", str(time.time())]
    subprocess.run(command, check=True, stdout=sys.stderr)
    graph, training = next(folder.rglob("*.onnx")), json.loads((folder / "training.json").read_text())
    found = {f"anomalib {kind}, {each}": Contestant(args.peer, each, graph, folder, training) for each in args.runtimes}
    for contestant in found.values() if new else ():
        contestant.start(first_image)
        contestant.stop()
    return found


def train_ncedge(presets, data, folder, first_image):
    """Their contestants by name. The first start times a bundle's graphs."""
    found = {}
    for preset in presets:
        seconds, memory_mb = run_ncedge("train", data, "-o", folder / preset, "--preset", preset)
        training = {"seconds": seconds, "memory_mb": memory_mb}
        found[f"ncedge {preset}"] = Contestant(sys.executable, "ncedge", folder / f"{preset}.bundle", folder, training)

    def export(preset):
        run_ncedge("export", folder / preset, "-o", folder / f"{preset}.bundle", "--target", "onnx")

    with ThreadPoolExecutor() as pool:  # tracing takes one core
        list(pool.map(export, presets))
    for contestant in found.values():
        contestant.start(first_image)
        contestant.stop()
    return found


def race(args, name, data, scratch):
    samples, contestants = find_samples(data), {}
    paths, defective = [sample.path for sample in samples], np.array([bool(sample.defect) for sample in samples])
    for kind in dict.fromkeys([BASELINE, *args.models]):
        contestants |= train_peer(args, kind, data, (args.work or scratch).resolve() / name / kind, paths[0])
    contestants |= train_ncedge(args.presets, data, scratch, paths[0])
    for contestant in contestants.values():
        contestant.start(paths[0])
    for start in range(0, len(paths), TURN):
        for contestant in contestants.values():
            contestant.take_turn(paths[start : start + TURN])

    baseline = min(np.median(each.milliseconds) for who, each in contestants.items() if BASELINE in who)
    columns = ("p50, ms", "p99, ms", "speed against AnomalyDINO", "image AUROC", "training, s", "training, MB")
    print_row(f"`{name}`", *columns, "start-up, s", "peak memory, MB", header=True)
    for who, each in contestants.items():
        each.stop()
        p50, p99 = np.percentile(each.milliseconds, [50, 99])
        training = (round(each.training[key]) for key in ("seconds", "memory_mb"))
        speed = f"{baseline / p50:.2f}×"
        print_row(who, p50, p99, speed, auroc(each.scores, defective), *training, each.start_s, round(each.memory_mb))


def print_processor():
    text = Path("/proc/cpuinfo").read_text()
    (model, *_), flags = re.findall(r"model name\s*: (.*)", text) or ["unnamed"], set(text.split())
    print_row("processor", "threads", "instructions", header=True)
    print_row(model, os.cpu_count(), ", ".join(each for each in INSTRUCTIONS if each in flags))


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--peer", type=lambda text: Path(text).absolute(), required=True, help="a Python with anomalib"
    )
    arguments.add_argument("--presets", nargs="+", default=["fast", "default"])
    arguments.add_argument("--models", nargs="+", default=[], help=f"anomalib's, besides {BASELINE}")
    arguments.add_argument("--runtimes", nargs="+", default=["openvino"], choices=["openvino", "onnxruntime"])
    arguments.add_argument("--work", type=Path)
    args = arguments.parse_args()
    print_processor()
    for name, data in data_sets(args.data).items():
        with tempfile.TemporaryDirectory() as scratch:
            race(args, name, data, Path(scratch))
    write_tables(args)


if __name__ == "__main__":
    main()
