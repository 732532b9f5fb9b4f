"""Numbered parts pass two cameras and a Modbus PLC, while things break. No bad part may pass, and none be lost.

python -m benchmarks.line BUNDLE GOOD_IMAGE BAD_IMAGE [--parts N] [--faults SHARE]

One camera is Basler's emulator and the other an MJPEG stream. Two parts in five are bad, each in one view only.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import yaml
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from ncedge.formats.record_search import Search, find_parts
from ncedge.station.plc.modbus import PRODUCT
from ncedge.station.plc.registers import REGISTERS, VERDICTS
from tests.peers import EmulatedCamera, camera, free_port, request_words

FAULTS = {"stall": 6, "disconnect": 2, "incomplete frame": 2, "kill -9": 1}  # how often, relatively
PLC_LIMIT_S = 4


class Served:
    """A station's process and a PLC's connection to it."""

    def __init__(self, folder, **keys):
        self.folder, port = folder, free_port()
        (folder / "station.yaml").write_text(yaml.safe_dump({"port": 0, "modbus": port, **keys}, sort_keys=False))
        self.plc = ModbusTcpClient("127.0.0.1", port=port, retries=0)
        self.start()

    def start(self):
        command = [sys.executable, "-m", "ncedge", "serve", self.folder / "station.yaml"]
        environment = os.environ | {"PYLON_CAMEMU": "1"}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        if not any(line.startswith("Serving") for line in self.process.stderr):
            sys.exit("the station did not start")
        self.plc.close()

    def ask(self, trigger, serial=""):
        self.plc.write_registers(PRODUCT, request_words(trigger, serial))

    def answer(self, trigger, poll_s=0.005):
        """The registers, or None if the PLC's own time is up or the connection breaks."""
        deadline = time.monotonic() + PLC_LIMIT_S
        with suppress(ModbusException, ConnectionError):
            while time.monotonic() < deadline:
                words = self.plc.read_holding_registers(0, count=len(REGISTERS)).registers
                if (registers := dict(zip(REGISTERS, words, strict=True)))["answered"] == trigger:
                    return registers
                time.sleep(poll_s)

    def close(self):
        self.process.kill()
        self.process.communicate()


def run(args, folder, stack):
    """Yields each part's number, whether it is bad, the fault that it met, and what the PLC read."""
    rng, port, side = random.Random(0), free_port(), [args.good]
    top, stream = EmulatedCamera(folder, args.good), stack.enter_context(ExitStack())
    flowing = stream.enter_context(camera(port, side))
    cameras = {"top": top.settings, "side": {"source": f"http://127.0.0.1:{port}/", "delay": 0.05}}
    products = {"part": dict.fromkeys(cameras, str(args.bundle))}
    station = stack.enter_context(closing(Served(folder, cameras=cameras, products=products, quota=50)))
    time.sleep(3)
    for number in range(1, args.parts + 1):
        fault = rng.choices(list(FAULTS), FAULTS.values())[0] if rng.random() < args.faults else None
        bad_view = rng.choice(["top", "side", None, None, None])
        if fault == "stall":  # good pictures pile up, and then a bad part comes
            side[0], bad_view = args.good, "side"
            time.sleep(0.1)
            flowing.clear()
            time.sleep(rng.uniform(0.1, 1.8))
        elif fault == "disconnect":
            stream.close()
        top.show(None if fault == "incomplete frame" else args.bad if bad_view == "top" else args.good)
        side[0] = args.bad if bad_view == "side" else args.good
        station.ask(number, f"SN{number:06}")
        if fault == "stall":
            time.sleep(0.05)
            flowing.set()
        elif fault == "kill -9":
            time.sleep(rng.uniform(0, 0.3))
            station.close()
        yield number, bool(bad_view), fault, station.answer(number)
        if fault == "disconnect":
            flowing = stream.enter_context(camera(port, side))
        elif fault == "kill -9":
            station.start()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "good", "bad"):
        arguments.add_argument(name, type=lambda text: Path(text).resolve())
    arguments.add_argument("--parts", type=int, default=2000)
    arguments.add_argument("--faults", type=float, default=0.03, help="the share of parts that meet a fault")
    args, names, began = arguments.parse_args(), {code: name for name, code in VERDICTS.items()}, time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        with ExitStack() as stack:
            parts = list(run(args, Path(scratch), stack))
        verdicts, faults, lost, reasons = Counter(), Counter(), 0, Counter()
        for number, bad, fault, read in parts:
            verdict = names[read["verdict"]] if read else "no answer"
            verdicts["bad" if bad else "good", fault or "no fault", verdict] += 1
            faults[fault] += 1
            rows = find_parts(Path(scratch, "ncedge-station"), Search(serial=f"SN{number:06}"), 2)
            lost += bool(read) and [(row.number % 65536, row.verdict) for row in rows] != [(read["number"], verdict)]
            reasons.update(row.result["reason"] for row in rows if row.verdict == "error" and not fault)
    for key, count in sorted(verdicts.items()):
        print(f"{count:5}  {', '.join(key)}")
    escapes = sum(count for (part, _, verdict), count in verdicts.items() if (part, verdict) == ("bad", "pass"))
    print(f"{len(parts)} parts in {time.monotonic() - began:.0f} s, of which {len(parts) - faults[None]} met a fault")
    print(f"Bad parts that passed: {escapes}. Verdicts that the PLC read and the record lacks: {lost}.")
    print(f"Errors of parts that met no fault: {dict(reasons) or 0}")
    sys.exit(bool(escapes or lost or (reasons and not args.faults)))


if __name__ == "__main__":
    main()
