"""ncedge beside anomalib, on the same images and machine, taking turns.

    python -m venv peer && peer/bin/pip install "anomalib[openvino]" onnxruntime
    python benchmarks/versus_anomalib.py DATASET --peer peer/bin/python [--work DIR]

Each anomalib model runs from its own ONNX export on OpenVINO and on ONNX Runtime. With --work,
what has been trained there already is not trained again. Training is timed from the start of its process.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ncedge.datasets.layouts import find_samples

from common import auroc, data_sets, parser, print_row, run_ncedge, write_tables

HERE = Path(__file__).parent
TURN = 12  # images before the next contestant's turn


class Contestant:
    def __init__(self, python, runtime, artefact, first_image, folder):
        self.command, self.folder = [python, HERE / "worker.py", runtime, artefact], folder
        self.scores, self.milliseconds = [], []
        for _ in range(2):  # the first start may fill a cache
            start = time.perf_counter()
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder
            )
            self.ask([first_image])
            self.start_s = time.perf_counter() - start

    def ask(self, paths):
        print(json.dumps([str(path.resolve()) for path in paths]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def take_turn(self, paths):
        time.sleep(0.2)  # the last contestant's threads spin for a while
        answer = self.ask([paths[0], *paths])
        self.scores += answer["scores"][1:]
        self.milliseconds += answer["ms"][1:]
        self.memory_mb = answer["memory_mb"]


def prepare_ncedge(preset, data, folder):
    if not (folder / "training.json").exists():
        seconds, memory_mb = run_ncedge("train", data, "-o", folder / "model", "--preset", preset, "--force")
        run_ncedge("export", folder / "model", "-o", folder / "bundle", "--target", "onnx", "--force")
        (folder / "training.json").write_text(json.dumps({"seconds": seconds, "memory_mb": memory_mb}))
    return folder / "bundle"


def prepare_peer(python, kind, data, folder):
    if not any(folder.rglob("*.onnx")):
        command = [python, HERE / "peer.py", kind, data, folder, "--export", "--started", str(time.time())]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return next(folder.rglob("*.onnx"))


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--peer", type=lambda text: Path(text).absolute(), required=True, help="a Python with anomalib"
    )
    arguments.add_argument("--presets", nargs="+", default=["fast", "default", "accurate"])
    arguments.add_argument("--models", nargs="+", default=["patchcore"], help="anomalib's, besides anomalydino")
    arguments.add_argument("--work", type=Path)
    args = arguments.parse_args()
    (data,) = data_sets(args.data).values()
    samples = find_samples(data)
    paths, defective = [sample.path for sample in samples], np.array([bool(sample.defect) for sample in samples])

    with tempfile.TemporaryDirectory() as scratch:
        work, contestants = (args.work or Path(scratch)).resolve(), {}
        for kind in dict.fromkeys(["anomalydino", *args.models]):
            graph = prepare_peer(args.peer, kind, data, work / kind)
            for runtime in ("openvino", "onnxruntime"):
                contestants[f"anomalib {kind}, {runtime}"] = Contestant(
                    args.peer, runtime, graph, paths[0], work / kind
                )
        for preset in args.presets:
            bundle = prepare_ncedge(preset, data, work / preset)
            contestants[f"ncedge {preset}"] = Contestant(sys.executable, "ncedge", bundle, paths[0], work / preset)
        for start in range(0, len(paths), TURN):
            for contestant in contestants.values():
                contestant.take_turn(paths[start : start + TURN])

        peer = min(np.median(each.milliseconds) for name, each in contestants.items() if "anomalydino" in name)
        print_row(
            "",
            "p50, ms",
            "p99, ms",
            "speed against AnomalyDINO",
            "image AUROC",
            "training, s",
            "training, MB",
            "start-up, s",
            "peak memory, MB",
            header=True,
        )
        for name, each in contestants.items():
            p50, p99 = np.percentile(each.milliseconds, [50, 99])
            training = json.loads((each.folder / "training.json").read_text())
            print_row(
                name,
                p50,
                p99,
                f"{peer / p50:.2f}×",
                auroc(each.scores, defective),
                *(round(training[key]) for key in ("seconds", "memory_mb")),
                each.start_s,
                round(each.memory_mb),
            )
    write_tables(args)


if __name__ == "__main__":
    main()
