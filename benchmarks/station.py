"""Eight clients against one station on loopback: lost or mixed-up results, memory, and the server's own time.

python benchmarks/station.py BUNDLE IMAGES [--seconds N]
"""

import argparse
import json
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path

import numpy as np

from ncedge.datasets.folders import images_in
from ncedge.runtime.pipeline import Pipeline

CLIENTS = 8
ROUNDS = 5  # of one client over all the images


def post(connection, data, source):
    """The result's number, its record, and the round trip in milliseconds."""
    start = time.perf_counter()
    connection.request("POST", f"/v1/inspect?source={source}", data)
    response = connection.getresponse()
    record = json.load(response)
    return int(response.headers["X-Result-Number"]), record, 1000 * (time.perf_counter() - start)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("bundle", type=Path)
    arguments.add_argument("images", type=Path)
    arguments.add_argument("--seconds", type=float, default=300)
    args = arguments.parse_args()
    files = [path.read_bytes() for path in images_in(args.images)]
    with closing(Pipeline(args.bundle)) as pipeline:
        expected = [pipeline.inspect(data) for data in files]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def client(offset):
        connection, answers = HTTPConnection("127.0.0.1", port), []
        for index in cycle(np.roll(range(len(files)), 7 * offset)):
            if time.monotonic() > deadline:
                return answers
            number, record, _ = post(connection, files[index], f"{offset}-{len(answers)}")
            assert (record["source"], record["score"]) == (f"{offset}-{len(answers)}", expected[index].result.score)
            answers.append((number, record["source"]))

    with tempfile.TemporaryDirectory() as data:
        command = [
            sys.executable,
            "-m",
            "ncedge",
            "serve",
            args.bundle,
            "--port",
            str(port),
            "--data",
            data,
            "--quota",
            "50",
        ]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        try:
            next(line for line in server.stderr if line.startswith("Serving"))
            connection = HTTPConnection("127.0.0.1", port)
            for _ in range(ROUNDS):
                trips = [post(connection, each, "alone") for each in files]
                added = [
                    ms - record["latency_ms"] - own.stages_ms["decode"]
                    for (_, record, ms), own in zip(trips, expected, strict=True)
                ]
                print(f"The server adds {np.median(added):.1f} ms at the median, beyond decoding and inspecting")

            deadline, memory = time.monotonic() + args.seconds, []
            with ThreadPoolExecutor(CLIENTS) as pool:
                results = pool.map(client, range(CLIENTS))
                for _ in range(5):
                    time.sleep(args.seconds / 5)
                    memory.append(round(int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * 4096 / 1e6))
                answers = [answer for each in results for answer in each]
        finally:
            server.kill()
            server.wait()
        recorded = set(sqlite3.connect(Path(data, "record.sqlite")).execute("SELECT number, source FROM verdicts"))
    print(f"{len(answers)} right answers; {len(set(answers) - recorded)} missing from the record after a kill")
    print(f"Resident memory at each fifth of the run: {memory} MB")


if __name__ == "__main__":
    main()
