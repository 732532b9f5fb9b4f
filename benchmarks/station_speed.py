"""What the station adds between a complete frame and the PLC's answer, and the time that searches take.

python -m benchmarks.station_speed BUNDLE IMAGE [--parts N] [--rows N]

The frame is a file in a watched folder, so that the moment at which it is complete is known outside the station.
The record lies in the folder for temporary files, and each verdict waits for that disk. `--rows 0` skips the searches.
"""

import argparse
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np

from benchmarks.line import Served
from ncedge.formats.record import Record, timestamp
from ncedge.formats.record_search import Search, find_parts
from ncedge.imaging.decoding import decode_image, encode_image, read_image

IDLE_S = 5
START = datetime(2026, 1, 1, tzinfo=timezone.utc)
KINDS = ("scratch", "dent", "stain")
MARKS = ({"mark": "good"}, {"mark": "defect"}, {"mark": "defect", "pointed": '{"defect": "burr"}'})
SEARCHES = [  # those that find nothing are the hardest
    {},
    {"serial": "SN000700000"},
    {"serial_contains": "0070000"},
    {"serial_contains": "777"},
    {"serial_contains": "none"},
    {"product": "product-0"},
    {"product": "none"},
    {"mark": "good"},
    {"mark": "defect", "verdict": ["pass"]},
    {"verdict": ["reject", "review"]},
    {"verdict": ["error"]},
    {"kind": "fault"},
    {"defect": "scratch"},
    {"defect": "burr"},
    {"defect": "none"},
    {"defect": "dent", "product": "none"},
    {"defect": "dent", "serial_contains": "none"},
    {"defect": "dent", "mark": "defect"},
    {"until": "2026-01-02"},
    {"since": "2026-01-02", "until": "2036-01-01", "verdict": ["review"]},
    {"product": "product-0", "since": "2026-04-01"},
    {"product": "product-1", "verdict": ["reject"], "serial_contains": "77"},
]


def processor_seconds(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def time_answers(args, folder, files):
    """Returns the last part, as recorded."""
    (inbox := folder / "inbox").mkdir(parents=True)
    for number in range(files):
        (inbox / f"old-{number}.bmp").touch()
    data, trips = encode_image(read_image(args.image), ".bmp"), []
    decoding_s = min(repeat(lambda: decode_image(data), number=1, repeat=20))
    keys = {"cameras": {"top": "inbox"}, "products": {"part": {"top": str(args.bundle)}}}
    with closing(Served(folder, **keys)) as station:
        for number in range(1, args.parts + 1):
            station.ask(number, f"SN{number}")
            with (inbox / f"{number}.bmp").open("wb", buffering=0) as file:
                file.write(data)
                complete = time.perf_counter()
            assert station.answer(number, poll_s=0.001)["verdict"] in (1, 2)
            trips.append(1000 * (time.perf_counter() - complete - decoding_s))
            (inbox / f"{number}.bmp").unlink()
            time.sleep(0.05)
        before = processor_seconds(station.process)
        time.sleep(IDLE_S)
        idle = (processor_seconds(station.process) - before) / IDLE_S
    parts = find_parts(folder / "ncedge-station", Search(), args.parts)[::-1]
    inspecting = [part.result["latency_ms"] for part in parts]
    median, worst = np.percentile(np.subtract(trips, inspecting), [50, 95])
    print(
        f"{files} files in the folder: the station adds {median:.1f} ms at the median and {worst:.1f} at the 95th "
        f"percentile to decoding and {np.median(inspecting):.0f} ms of inspection; idle, it uses {idle:.1%} of a core"
    )
    return parts[-1]


def fill_record(folder, part, rows):
    """A part every ten seconds, of five products in turn. One in 50 is a named reject, and one in 1,000 is marked."""
    Record(folder).close()
    same = part.to_row() | {"mark": None, "pointed": None}

    def row(number):
        name, verdict = f"product-{5 * number // rows}", "pass" if number % 50 else "reject"
        own = {
            "bundle": name,
            "product": name,
            "verdict": verdict,
            "defect": None if number % 50 else KINDS[number % 3],
        }
        own |= {} if number % 1000 else MARKS[number % 3]
        return same | own | {"time": timestamp(START + timedelta(seconds=10 * number)), "serial": f"SN{7 * number:09}"}

    names = ", ".join(f'"{name}"' for name in same)
    with closing(sqlite3.connect(folder / "record.sqlite")) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        query = f"INSERT INTO verdicts ({names}) VALUES ({', '.join('?' * len(same))})"
        database.executemany(query, (tuple(row(number).values()) for number in range(rows)))


def time_searches(folder, rows):
    path = folder / "record.sqlite"
    print(f"The newest 100 among {rows} rows ({path.stat().st_size / 1e6:.0f} MB): from the disk, then again")
    for asked in SEARCHES:
        with path.open("rb") as file:  # as after a restart of the machine, none of it is in memory
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        first, again = repeat(partial(find_parts, folder, Search(**asked), 100), number=1, repeat=2)
        print(f"{1000 * first:6.0f} ms {1000 * again:6.0f} ms  {asked}")


def time_disk(folder):
    """What one commit must wait for, whatever the station does."""
    with (folder / "synced").open("wb", buffering=0) as file:
        times = repeat(
            lambda: (os.pwrite(file.fileno(), bytes(20_000), 0), os.fdatasync(file.fileno())), number=1, repeat=99
        )
    print(f"This disk takes {1000 * np.median(times):.1f} ms to make a write last")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "image"):
        arguments.add_argument(name, type=lambda text: Path(text).resolve())
    arguments.add_argument("--parts", type=int, default=200)
    arguments.add_argument("--rows", type=int, default=2_000_000)
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts = [time_answers(args, Path(scratch, str(files)), files) for files in (10, 100_000)]
        time_disk(Path(scratch))
        if args.rows:
            fill_record(Path(scratch), parts[0], args.rows)
            time_searches(Path(scratch), args.rows)


if __name__ == "__main__":
    main()
