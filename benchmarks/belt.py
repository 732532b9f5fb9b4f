"""The line benchmark on a moving belt: five parts are on their way to the ejector, while things break.

python -m benchmarks.belt BUNDLE GOOD_IMAGE BAD_IMAGE [--parts N] [--faults SHARE] [--pitch S]

The belt and the ejector's wires are a simulation, in real time. A Modbus PLC gives the triggers, and holds the next
part back until the station has taken the last one. One camera is Basler's emulator. The other uploads each picture
up to four parts late, so that several parts are open and their pictures come out of order.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
import threading
import time
from bisect import bisect
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from pymodbus.exceptions import ModbusException

from benchmarks.line import JUMPS, Served
from ncedge.formats.record_search import Search, find_parts
from ncedge.formats.storage import write_whole
from ncedge.station.belt import SLOTS
from ncedge.station.plc.registers import BELT, REGISTERS, VERDICTS
from tests.peers import Client, EmulatedCamera, free_port
from tests.simulation.gpio import Header

FAULTS = {  # how often, relatively
    "incomplete frame": 3,
    "upload lost": 3,
    "upload too late": 3,
    "starved": 3,
    "PLC cut off": 3,
    "clock forward": 1,
    "clock back": 1,
    "kill -9": 1,
}
# In the time between two parts.
IN_VIEW, LATEST_UPLOAD, EJECT_AFTER, PULSE, PLC_CYCLE = 0.9, 4, 5.5, 0.4, 0.08


@dataclass
class Part:
    trigger: int
    bad_view: str | None
    fault: str | None
    due: float  # at the ejector
    looked_up: int | None = None  # its verdict, as the PLC had it then

    @property
    def serial(self):
        return f"SN{self.trigger:06}"


class Plc(threading.Thread):
    """It writes its request and reads the registers in every cycle, as docs/belt.md says."""

    def __init__(self, station, cycle_s):
        super().__init__(daemon=True)
        self._station, self._cycle_s, self._ended = station, cycle_s, threading.Event()
        self.untaken, self.cut_off_until, self.runs, self.most_open = None, 0, False, 0
        self.slots, self.ever_read = [], set()
        self.start()

    def run(self):
        while not self._ended.wait(self._cycle_s):
            try:
                self._exchange(self.untaken)
            except (ModbusException, ConnectionError):
                self._station.plc.close()
                self.runs, self.slots = False, []

    def _exchange(self, part):
        if time.monotonic() < self.cut_off_until:
            raise ConnectionError
        self._station.ask(*((part.trigger, part.serial) if part else (0,)))
        words = self._station.plc.read_holding_registers(0, count=BELT.stop).registers
        self.runs = not words[REGISTERS.index("fault")] & 0b1_1111_0011
        self.slots = list(zip(words[BELT.start + 2 :: 2], words[BELT.start + 3 :: 2], strict=True))
        self.ever_read.update(self.slots)
        if part and words[0] == part.trigger:
            self.untaken = None
            self.most_open = max(self.most_open, part.trigger - (words[REGISTERS.index("answered")] or part.trigger))

    def look_up(self, part):
        with suppress(IndexError):
            trigger, verdict = self.slots[part.trigger % SLOTS]
            part.looked_up = verdict if trigger == part.trigger else None

    def close(self):
        self._ended.set()
        self.join()


def upload(port, part, image):
    with suppress(OSError, HTTPException):
        path = f"/v1/inspect?view=side&trigger={part.trigger}&source={part.serial}"
        Client(None, port, None).ask(path, image.read_bytes())


def run(args, folder, header):
    """Returns the parts, and the PLC."""
    rng, pitch, port, top, parts = random.Random(0), args.pitch, free_port(), EmulatedCamera(folder, args.good), []
    cameras = {"top": top.settings, "side": None}
    belt = {"in_view": IN_VIEW * pitch, "eject_after": EJECT_AFTER * pitch, "pulse": PULSE * pitch}
    keys = {"cameras": cameras, "products": {"part": dict.fromkeys(cameras, str(args.bundle))}, "belt": belt}
    outputs = {name: line for name, line in header.settings["lines"].items() if name != "trigger"}
    keys |= {"gpio": header.settings | {"lines": outputs}, "timeout": 10 * pitch, "hold": 10 * pitch, "port": port}
    write_whole(clock := folder / "days", b"0")
    station = Served(folder, ("tests.simulation.clock", clock), quota=50, pass_quota=0, record_days=30, **keys)
    with closing(station), closing(Plc(station, PLC_CYCLE * pitch)) as plc:
        time.sleep(belt["eject_after"] + pitch)
        for trigger in range(1, args.parts + 1):
            while plc.untaken or not plc.runs:
                assert plc.is_alive() and station.process.poll() is None
                time.sleep(pitch)
            fault = rng.choices(list(FAULTS), FAULTS.values())[0] if rng.random() < args.faults else None
            bad_view = rng.choice([*cameras, None, None])
            shown = {view: args.bad if view == bad_view else args.good for view in cameras}
            top.show(None if fault == "incomplete frame" else shown["top"])
            plc.untaken = part = Part(trigger, bad_view, fault, (came := time.monotonic()) + belt["eject_after"])
            parts.append(part)
            threading.Timer(belt["eject_after"], plc.look_up, [part]).start()
            late = rng.uniform(6, 9) if fault == "upload too late" else rng.uniform(1, LATEST_UPLOAD)
            if fault != "upload lost":
                threading.Timer(late * pitch, upload, [port, part, shown["side"]]).start()
            time.sleep(rng.uniform(0, 3 * PLC_CYCLE * pitch))  # before, while or after the trigger is taken
            if fault in JUMPS:
                write_whole(clock, b"%d" % JUMPS[fault])
            elif fault == "starved":
                threading.Thread(target=station.starve, args=(rng.uniform(1, 6) * pitch, 0.02)).start()
            elif fault == "PLC cut off":
                plc.cut_off_until = time.monotonic() + rng.uniform(1, 6) * pitch
            elif fault == "kill -9":
                station.close()
                station.start()
            time.sleep(max(0, came + pitch - time.monotonic()))
        time.sleep(10 * pitch)
    return parts, plc


def is_anothers(part, row):
    """Whether a row has a picture, or a serial number, that is not this part's."""
    top, side = (view.result for view in row.views)
    own_top = top["verdict"] in ("error", "reject" if part.bad_view == "top" else "pass")
    return not own_top or side["source"] not in (None, part.serial) or row.serial != part.serial


def report(parts, rows, plc, history, pulse_s):
    """Returns whether anything was wrong."""
    times, outcomes, reasons = [when for when, _ in history], Counter(), Counter()
    wrong = dict.fromkeys(("bad passed", "another's verdict", "no row", "let by with no pass", "untold"), 0)
    for part in parts:
        own, high = rows[part.trigger], history[bisect(times, part.due + pulse_s / 2) - 1][1]
        recorded = {row.verdict for row in own}
        read = {verdict for verdict in ("pass", "reject") if (part.trigger, VERDICTS[verdict]) in plc.ever_read}
        let_by = "pass" in high or part.looked_up == VERDICTS["pass"]
        wrong["bad passed"] += bool(part.bad_view) and (let_by or "pass" in recorded | read)
        wrong["another's verdict"] += any(is_anothers(part, row) for row in own) or not read <= recorded
        wrong["no row"] += not own
        wrong["let by with no pass"] += let_by and "pass" not in recorded
        wrong["untold"] += "ready" in high and not high & {"pass", "reject"}
        wires = min(high & {"pass", "reject"}, default="nothing" if "ready" in high else "not ready")
        outcomes["bad" if part.bad_view else "good", "+".join(row.verdict for row in own), wires] += 1
        reasons.update(row.result["reason"] for row in own if row.verdict == "error")
    for (quality, recorded, wires), count in sorted(outcomes.items()):
        print(f"{count:5}  {quality}, recorded as {recorded}, and the wires said {wires}")
    for reason, count in reasons.most_common():
        print(f"{count:5}  {reason}")
    print(f"Faults: {dict(Counter(part.fault for part in parts if part.fault))}")
    print(f"{len(parts)} parts, of which up to {plc.most_open} were open at once")
    print(f"Bad parts that passed anywhere: {wrong['bad passed']} of {sum(bool(part.bad_view) for part in parts)}")
    print("Parts with another's picture or verdict:", wrong["another's verdict"])
    print("Parts with no row:", wrong["no row"])
    print("Parts that were let by with no pass in the record:", wrong["let by with no pass"])
    print("Parts at the ejector with `ready` high, but neither `pass` nor `reject`:", wrong["untold"])
    return any(wrong.values())


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "good", "bad"):
        arguments.add_argument(name, type=lambda text: Path(text).resolve())
    arguments.add_argument("--parts", type=int, default=2000)
    arguments.add_argument("--faults", type=float, default=0.05, help="the share of parts that meet a fault")
    arguments.add_argument("--pitch", type=float, default=0.5, help="the seconds between two parts")
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    args, rows = arguments.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update((header := Header(Path(scratch))).environment)
        parts, plc = run(args, Path(scratch), header)
        for row in find_parts(Path(scratch, "ncedge-station"), Search(kind="part"), 10 * args.parts)[::-1]:
            rows[row.trigger].append(row)
        sys.exit(report(parts, rows, plc, header.history(), PULSE * args.pitch))


if __name__ == "__main__":
    main()
