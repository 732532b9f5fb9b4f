"""Numbered parts pass three cameras and a Modbus PLC, while things break. No bad part may pass, and none be lost.

python -m benchmarks.line BUNDLE GOOD_IMAGE BAD_IMAGE [--parts N] [--faults SHARE] [--late S]

One camera is Basler's emulator. One is an MJPEG stream that is always late, by a time that is first measured as
`ncedge delay` does. One writes each picture over the last in a watched folder. Half of the parts are bad, each in one
view only. The jumps of the clock are a simulation inside the station's process, and the record is set to forget.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import cv2
import numpy as np
import yaml
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from ncedge.formats.record_search import Search, find_parts
from ncedge.formats.storage import write_whole
from ncedge.imaging.decoding import encode_image, read_image, write_image
from ncedge.sources.delay import measure_delay
from ncedge.sources.opening import open_source
from ncedge.sources.settings import CameraSettings
from ncedge.station.plc.registers import PRODUCT, REGISTERS, VERDICTS
from tests.peers import EmulatedCamera, camera, free_port, request_words

FAULTS = {  # how often, relatively
    "stall": 4,
    "starved": 2,
    "disconnect": 1,
    "incomplete frame": 2,
    "file finished late": 2,
    "file left half written": 2,
    "clock forward": 2,
    "clock back": 2,
    "no serial number": 2,
    "kill -9": 2,
}
JUMPS = {"clock forward": 3650, "clock back": -3650}  # days from the right time
TIMEOUT_S, PLC_LIMIT_S = 3, 5


class Served:
    """A station's process and a PLC's connection to it."""

    def __init__(self, folder, program=("ncedge",), **keys):
        self.folder, self.program, port = folder, program, free_port()
        (folder / "station.yaml").write_text(yaml.safe_dump({"port": 0, "modbus": port, **keys}, sort_keys=False))
        self.plc = ModbusTcpClient("127.0.0.1", port=port, timeout=PLC_LIMIT_S, retries=0)
        self.start()

    def start(self):
        command, log = [sys.executable, "-m", *self.program, "serve", self.folder / "station.yaml"], self.folder / "log"
        with log.open("w") as errors:
            self.process = subprocess.Popen(command, stderr=errors, env=os.environ | {"PYLON_CAMEMU": "1"})
        while "Serving on" not in log.read_text():
            if self.process.poll() is not None:
                sys.exit(f"the station did not start: {log.read_text()}")
            time.sleep(0.1)

    def ask(self, trigger, serial=None):
        """With no serial number, it writes the trigger alone."""
        first, words = (PRODUCT, request_words(trigger, serial)) if serial else (0, [trigger])
        assert not self.plc.write_registers(first, words).isError()

    def answer(self, trigger, poll_s=0.01):
        """The registers, or None if the PLC's own time is up or the connection breaks."""
        deadline = time.monotonic() + PLC_LIMIT_S
        with suppress(ModbusException, ConnectionError):
            while time.monotonic() < deadline:
                words = self.plc.read_holding_registers(0, count=len(REGISTERS)).registers
                if (registers := dict(zip(REGISTERS, words, strict=True)))["answered"] == trigger:
                    return registers
                time.sleep(poll_s)

    def starve(self, seconds, share):
        """Leave it only this share of the time, as other programs on its machine might."""
        for _ in range(round(seconds / 0.1)):
            self.process.send_signal(signal.SIGSTOP)
            time.sleep(0.1 * (1 - share))
            self.process.send_signal(signal.SIGCONT)
            time.sleep(0.1 * share)

    def close(self):
        self.process.kill()
        self.process.wait()


class FileCamera:
    """Writes each picture over the last one, in place, as a BMP with a sensor's noise."""

    def __init__(self, folder):
        folder.mkdir()
        self._path, self._rng = folder / "latest.bmp", np.random.default_rng(0)
        self._path.touch()

    def take(self, image, fault):
        pixels = read_image(image)
        data = encode_image(cv2.add(pixels, self._rng.integers(2, size=pixels.shape, dtype=np.uint8)), ".bmp")
        with self._path.open("r+b", buffering=0) as file:
            file.write(data[: (cut := len(data) // 5)])  # short of the defect, so that a good part still shows
            if fault == "file finished late":
                time.sleep(self._rng.uniform(0.1, 1))
            if fault != "file left half written":
                file.write(data[cut:])


def measured_delay(address, picture, folder):
    screens = [folder / "black.png", folder / "white.png"]
    for level, path in zip((30, 220), screens, strict=True):
        write_image(path, np.full_like(read_image(picture[0]), level))
    stream = open_source(CameraSettings(source=address), 20, trusting=True)
    return measure_delay(stream, lambda white: picture.__setitem__(0, screens[white]), seconds=15)


def run(args, folder, stack):
    """Yields each part's trigger and serial number, its bad view, the fault that it met, and what the PLC read."""
    rng, port, side = random.Random(0), free_port(), [args.good]
    top, under = EmulatedCamera(folder, args.good), FileCamera(folder / "inbox")
    stream, address = stack.enter_context(ExitStack()), f"http://127.0.0.1:{port}/"
    flowing = stream.enter_context(camera(port, side, delay=args.late))
    delay, side[0] = measured_delay(address, side, folder), args.good
    print(f"The stream is {args.late:g} s late, and the check gives `delay: {delay:g}`", flush=True)
    cameras = {"top": top.settings, "side": {"source": address, "delay": delay}, "under": "inbox"}
    keys = {"products": {"part": dict.fromkeys(cameras, str(args.bundle))}, "timeout": TIMEOUT_S, "quota": 50}
    write_whole(clock := folder / "days", b"0")
    program = ("tests.simulation.clock", clock)
    station = stack.enter_context(closing(Served(folder, program, cameras=cameras, record_days=30, **keys)))
    time.sleep(3)
    for number in range(1, args.parts + 1):
        fault = rng.choices(list(FAULTS), FAULTS.values())[0] if rng.random() < args.faults else None
        bad_view = rng.choice([*cameras, None, None, None])
        if fault == "stall":  # good pictures pile up, and then a bad part comes
            side[0], bad_view = args.good, "side"
            time.sleep(args.late + 0.1)
            flowing.clear()
            time.sleep(rng.uniform(0.1, 1.8))
        elif fault == "starved":  # the station itself falls behind the stream, and then only just keeps up
            side[0], bad_view = args.good, "side"
            station.starve(rng.uniform(1, 2), 0.02)
            (starving := threading.Thread(target=station.starve, args=(2, rng.uniform(0.05, 0.3)))).start()
        elif fault == "disconnect":
            stream.close()
        elif fault and fault.startswith("file"):
            bad_view = "under"
        shown = {view: args.bad if view == bad_view else args.good for view in cameras}
        top.show(None if fault == "incomplete frame" else shown["top"])
        side[0], serial = shown["side"], None if fault == "no serial number" else f"SN{number:06}"
        station.ask(number, serial)
        if fault in JUMPS:
            write_whole(clock, b"%d" % JUMPS[fault])
        under.take(shown["under"], fault)
        if fault == "stall":
            flowing.set()
        elif fault == "kill -9":
            time.sleep(rng.uniform(0, delay + 0.1))
            station.close()
        yield number, serial, bad_view, fault, station.answer(number)
        if fault == "disconnect":
            flowing = stream.enter_context(camera(port, side, delay=args.late))
        elif fault == "starved":
            starving.join()
        elif fault == "kill -9":
            station.start()
            station.plc.close()


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "good", "bad"):
        arguments.add_argument(name, type=lambda text: Path(text).resolve())
    arguments.add_argument("--parts", type=int, default=2000)
    arguments.add_argument("--faults", type=float, default=0.05, help="the share of parts that meet a fault")
    arguments.add_argument("--late", type=float, default=0.2, help="the stream's constant delay in seconds")
    args, names, began = arguments.parse_args(), {code: name for name, code in VERDICTS.items()}, time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        with ExitStack() as stack:
            parts = list(run(args, Path(scratch), stack))
        rows = defaultdict(list)
        for row in find_parts(Path(scratch, "ncedge-station"), Search(kind="part"), 10 * args.parts):
            rows[row.trigger].append(row)
    verdicts, rowless, unrecorded, reasons = Counter(), 0, 0, Counter()
    for number, serial, bad, fault, read in parts:
        verdict, found = names[read["verdict"]] if read else "no answer", rows[number]
        verdicts["bad" if bad else "good", fault or "no fault", verdict] += 1
        if verdict == ("pass" if bad else "reject"):
            print(f"Part {number} got {verdict} at {found[0].time}. Its bad view is {bad}, and it met {fault}.")
        rowless += [row.serial for row in found] != [serial]
        unrecorded += bool(read) and [(row.number % 65536, row.verdict) for row in found] != [(read["number"], verdict)]
        reasons.update(row.result["reason"] for row in found if row.verdict == "error" and not fault)
    for key, count in sorted(verdicts.items()):
        print(f"{count:5}  {', '.join(key)}")
    bad = [(number, read) for number, _, bad, _, read in parts if bad]
    escapes = sum(
        (bool(read) and names[read["verdict"]] == "pass") or any(row.verdict == "pass" for row in rows[number])
        for number, read in bad
    )
    faults = sum(bool(fault) for *_, fault, _ in parts)
    print(f"{len(parts)} parts in {time.monotonic() - began:.0f} s, of which {faults} met a fault")
    print(f"Bad parts that passed, at the PLC or in the record: {escapes} of {len(bad)}")
    print(f"Triggers without exactly one row under their own serial number: {rowless}")
    print(f"Verdicts that the PLC read and the record lacks: {unrecorded}")
    print(f"Errors of parts that met no fault: {dict(reasons) or 0}")
    sys.exit(bool(escapes or rowless or unrecorded or (reasons and not args.faults)))


if __name__ == "__main__":
    main()
