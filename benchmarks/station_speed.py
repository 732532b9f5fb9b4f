"""What the station adds between a complete frame and the PLC's answer, and the time to find a serial number.

python -m benchmarks.station_speed BUNDLE IMAGE [--parts N] [--rows N]

The frame is a file in a watched folder, so that the moment at which it is complete is known outside the station.
"""

import argparse
import os
import random
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from timeit import repeat

import numpy as np

from benchmarks.line import Served
from ncedge.formats.record import Record
from ncedge.formats.record_search import Search, find_parts
from ncedge.imaging.decoding import decode_image, encode_image, read_image

IDLE_S = 5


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


def time_search(folder, part, rows):
    Record(folder).close()
    row, serials = part.to_row(), [f"SN{number:09}" for number in random.Random(0).sample(range(10**9), rows)]
    names = ", ".join(f'"{name}"' for name in row)
    with closing(sqlite3.connect(folder / "record.sqlite")) as database, database:
        query = f"INSERT INTO verdicts ({names}) VALUES ({', '.join('?' * len(row))})"
        database.executemany(query, (tuple((row | {"serial": serial}).values()) for serial in serials))
    with (folder / "record.sqlite").open("rb") as file:  # as after a restart, none of it is in memory
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    times = []
    for serial in random.Random(1).sample(serials, 200):
        start = time.perf_counter()
        assert [found.serial for found in find_parts(folder, Search(serial=serial), 100)] == [serial]
        times.append(1000 * (time.perf_counter() - start))
    size = (folder / "record.sqlite").stat().st_size / 1e6
    print(f"A serial number among {rows} rows ({size:.0f} MB): {np.median(times):.1f} ms, and {max(times):.1f} at most")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "image"):
        arguments.add_argument(name, type=lambda text: Path(text).resolve())
    arguments.add_argument("--parts", type=int, default=200)
    arguments.add_argument("--rows", type=int, default=2_000_000)
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts = [time_answers(args, Path(scratch, str(files)), files) for files in (10, 100_000)]
        time_search(Path(scratch), parts[0], args.rows)


if __name__ == "__main__":
    main()
