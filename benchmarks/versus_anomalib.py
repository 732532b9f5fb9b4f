"""ncedge beside anomalib, on the same images and machine, taking turns.

    python -m venv peer && peer/bin/pip install "anomalib[openvino]"
    python benchmarks/versus_anomalib.py DATASET... --peer peer/bin/python [--work DIR] [--chart FILE]

Each anomalib model runs on OpenVINO, from its own export and in INT8. Training is timed from the start of its process,
for ncedge and AnomalyDINO, and start-up is that of a second start. A folder given as --work keeps anomalib's exports
for the next run. Escapes are counted at the limit that rejects 5% of the good test images.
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
BASELINE, UNTRAINED = "anomalydino", "efficientad"
PEERS = {BASELINE: "AnomalyDINO", "padim": "PaDiM", "patchcore": "PatchCore", UNTRAINED: "EfficientAD-S"}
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


def train_peer(args, kind, data, folder):
    """Its contestants by name."""
    new = not (folder / "int8").exists()
    if new or kind == BASELINE:
        command = [args.peer, HERE / "peer.py", kind, data, folder, *["--export"] * new, "--started", str(time.time())]
        subprocess.run(command, check=True, stdout=sys.stderr)
    training = json.loads((folder / "training.json").read_text()) if kind == BASELINE else None
    graphs = {PEERS[kind]: next(folder.rglob("*.onnx")), f"{PEERS[kind]}, INT8": folder / "int8/model.xml"}
    return {name: Contestant(args.peer, "anomalib", graph, folder, training) for name, graph in graphs.items()}


def train_ncedge(presets, data, folder):
    """Their contestants by name."""
    found = {}
    for preset in presets:
        seconds, memory_mb = run_ncedge("train", data, "-o", folder / preset, "--preset", preset)
        training = {"seconds": seconds, "memory_mb": memory_mb}
        found[f"ncedge {preset}"] = Contestant(sys.executable, "ncedge", folder / f"{preset}.bundle", folder, training)

    def export(preset):
        run_ncedge("export", folder / preset, "-o", folder / f"{preset}.bundle", "--target", "onnx")

    with ThreadPoolExecutor() as pool:  # tracing takes one core
        list(pool.map(export, presets))
    return found


def race(args, name, data, scratch):
    """Prints its table. Returns each contestant's milliseconds and escapes."""
    samples, contestants, points = find_samples(data), {}, {}
    paths, defective = [sample.path for sample in samples], np.array([bool(sample.defect) for sample in samples])
    for kind in dict.fromkeys([BASELINE, *args.models]):
        contestants |= train_peer(args, kind, data, (args.work or scratch).resolve() / name / kind)
    contestants |= train_ncedge(args.presets, data, scratch)
    for contestant in contestants.values():
        if contestant.training:  # a first start fills caches, and times a bundle's graphs
            contestant.start(paths[0])
            contestant.stop()
        contestant.start(paths[0])
    for start in range(0, len(paths), TURN):
        for contestant in contestants.values():
            contestant.take_turn(paths[start : start + TURN])

    baseline = np.median(contestants[PEERS[BASELINE]].milliseconds)
    columns = ("p50, ms", "speed against AnomalyDINO", "image AUROC", "escapes, %", "training, s", "training, MB")
    print_row(f"`{name}`", *columns, "start-up, s", "peak memory, MB", header=True)
    for who, each in contestants.items():
        each.stop()
        ms, scores, accuracy = float(np.median(each.milliseconds)), np.array(each.scores, float), (None, None)
        if not who.startswith(PEERS[UNTRAINED]):
            passed = scores[defective] <= np.quantile(scores[~defective], 0.95)
            accuracy = auroc(scores, defective), float(100 * passed.mean())
        costs = (
            [round(each.training[key]) for key in ("seconds", "memory_mb")] + [each.start_s]
            if each.training
            else [None] * 3
        )
        print_row(who, round(ms), f"{baseline / ms:.1f}×", *accuracy, *costs, round(each.memory_mb))
        points[who] = ms, accuracy[1]
    return points


def draw(races, file):
    """Escapes against time, with a panel for each data set."""
    from matplotlib import pyplot

    figure, (panels,) = pyplot.subplots(1, len(races), figsize=(5 * len(races), 3.6), squeeze=False, layout="tight")
    for panel, (name, points) in zip(panels, races.items(), strict=True):
        for index, (who, (ms, escapes)) in enumerate(points.items()):
            if escapes is not None:
                look = {"color": "tab:red", "marker": "*s"["default" in who], "s": 90} if "ncedge" in who else {}
                peer = {"color": f"C{(0, 2, 4)[index // 2 % 3]}", "marker": "o^"["INT8" in who]}
                panel.scatter(ms, escapes, label=who, clip_on=False, zorder=3, **look or peer)
        panel.set(title=name, xlabel="ms a frame", ylabel="escapes, %", xlim=0, ylim=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(file, dpi=100)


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
    arguments.add_argument("--models", nargs="*", default=list(PEERS), help="anomalib's")
    arguments.add_argument("--chart", type=Path)
    arguments.add_argument("--work", type=Path)
    args = arguments.parse_args()
    print_processor()
    races = {}
    for name, data in data_sets(args.data).items():
        with tempfile.TemporaryDirectory() as scratch:
            races[name] = race(args, name, data, Path(scratch))
    if args.chart:
        draw(races, args.chart)
    write_tables(args)


if __name__ == "__main__":
    main()
