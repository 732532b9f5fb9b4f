"""Finding and aligning, through bundles.

    python benchmarks/pose.py DATA... [--trays]

By default, each test image is turned and moved whole, a good one three times, and judged with `--free-pose`.
With --trays, the parts are cut out and laid on trays of 4 to 24, at known places and angles, and judged with `--piece`.
That takes a part that training aligns by itself. Both kinds are compared with the single images as they are.
"""

import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

import ncedge
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import read_image, write_image
from ncedge.locating.finder import Finder
from ncedge.locating.poses import cut_out, wrapped

from common import auroc, data_sets, parser, print_row, write_tables

GRIDS = ((2, 2), (4, 3), (3, 2), (6, 4))


def anyhow(pixels, rng):
    """Turned by any angle and moved by up to 10%, with the corners filled from the edges."""
    size = np.array(pixels.shape[1::-1])
    pose = cv2.getRotationMatrix2D(size / 2, rng.uniform(0, 360), 1)
    pose[:, 2] += rng.uniform(-0.1, 0.1, 2) * size
    return cv2.warpAffine(pixels, pose, pixels.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def trays(finder, images, rng):
    """Each tray, with the x, y and angle of its pieces. The last may hold some of the first images again."""
    ground, size, left = np.float32(finder.locator.ground[0]), images[0].shape[1::-1], len(images)
    side, source = round(finder.step(size) * np.hypot(*finder.size)), cycle(images)
    grids = cycle(GRIDS)
    while left > 0:
        columns, rows = next(grids)
        tray, truths, left = np.tile(ground, (rows * side, columns * side, 1)), [], left - rows * columns
        for (row, column), pixels in zip(np.ndindex(rows, columns), islice(source, rows * columns), strict=True):
            (piece,), turn, centre = finder.scene(pixels).pieces, rng.uniform(-180, 180), rng.normal(side / 2, 3, 2)
            matrix = cv2.getRotationMatrix2D(centre, -turn, 1)
            matrix[:, 2] += np.subtract((piece.pose.x, piece.pose.y), centre)
            own = cv2.fillConvexPoly(np.zeros(size[::-1], np.float32), finder.border(piece.pose, size).astype(int), 1)
            share = cv2.GaussianBlur(cut_out(own, matrix, (side, side), cv2.BORDER_CONSTANT), (0, 0), 4)[..., None]
            cell = tray[row * side : (row + 1) * side, column * side : (column + 1) * side]
            cell += share * (np.atleast_3d(cut_out(pixels, matrix, (side, side))) - cell)
            truths.append((*(centre + side * np.array([column, row])), piece.angle + turn))
        yield np.rint(tray).astype(np.uint8), np.array(truths)


def trained(images, folder, **options):
    model = ncedge.train(images, folder / "model", **options)
    return ncedge.Inspector(model.export(folder / "bundle", target="onnx"))


def row(label, results, bad):
    passed, bad = np.array([each.verdict == "pass" for each in results]), np.array(bad)
    mistakes = f"{(~passed[~bad]).sum()}/{(~bad).sum()}", f"{passed[bad].sum()}/{bad.sum()}"
    for each in (each for each, kind in zip(results, bad, strict=True) if not kind and each.verdict != "pass"):
        print(f"a good part was rejected at {each.score:.2f}: {each.reason}", file=sys.stderr)
    print_row(label, auroc([each.score for each in results], bad), *mistakes)


def measure(folder, scratch, on_trays):
    rng, samples, good = np.random.default_rng(0), find_samples(folder), find_good_images([folder])
    images, bad = [read_image(each.path) for each in samples], [bool(each.defect) for each in samples]
    print_row(folder.name, "AUROC", "false rejects", "escapes", header=True)
    row("single images, no option", (single := trained(good, scratch / "single")).inspect_batch(images), bad)
    if not on_trays:
        turned = [
            (anyhow(pixels, rng), kind) for pixels, kind in zip(images, bad, strict=True) for _ in range(3 - 2 * kind)
        ]
        free = trained(good, scratch / "free", free_pose=True)
        return row(
            "turned and moved, `--free-pose`", [free.inspect(each) for each, _ in turned], [k for _, k in turned]
        )

    finder = Finder(read_manifest(scratch / "single/model", ModelManifest).families[0].geometry.locator)
    for index, (tray, _) in enumerate(trays(finder, [*map(read_image, good)], rng)):
        write_image(scratch / f"trays/{index}.png", tray)
    example = finder.scene(read_image(good[0])).pieces[0]
    box = ",".join(map(str, example.box))
    several = trained(scratch / "trays", scratch / "pieces", piece=f"{good[0]}:{box}")
    # Each model has its own idea of where a piece's centre is. A robot is taught that once, on the example.
    own = several.inspect(good[0]).pieces[0]
    offset = complex(own.x - example.pose.x, own.y - example.pose.y)
    order, pieces, errors, times = rng.permutation(len(images)), [], [], {}
    for tray, truths in trays(finder, [images[index] for index in order], rng):
        found = (result := several.inspect(tray)).pieces
        times[len(truths)] = result.latency_ms / len(truths)
        for x, y, angle in truths:
            pieces.append(piece := min(found, key=lambda each: np.hypot(each.x - x, each.y - y)))
            centre = complex(x, y) + offset * np.exp(-1j * np.radians(turn := angle - example.angle))
            errors.append((abs(complex(piece.x, piece.y) - centre), piece.angle - turn))
    row("pieces on trays, `--piece`", pieces[: len(order)], np.array(bad)[order])
    report_places(np.array(errors), finder.step(images[0].shape[1::-1]) * np.sqrt(np.prod(finder.size)), times)
    return report_time(single, finder, images[0])


def report_places(errors, size, times):
    """`errors` holds each piece's distance in pixels, and its angle's error."""
    shifts, turns = 100 * errors[:, 0] / size, np.abs(wrapped(4 * errors[:, 1]) / 4)  # a nut has four like sides
    print(f"the median error of a centre is {np.median(shifts):.2f}%", file=sys.stderr)
    print_row("found", "centre within 2%", "angle within 2°", "ms a piece, by pieces on the tray", header=True)
    counts = (f"{within.sum()}/{len(errors)}" for within in (shifts < 25, shifts <= 2, turns <= 2))
    print_row(*counts, ", ".join(f"{count}: {ms:.0f}" for count, ms in sorted(times.items())))


def report_time(inspector, finder, pixels):
    large = cv2.resize(pixels, None, fx=(zoom := np.sqrt(5e6 / np.prod(pixels.shape[:2]))), fy=zoom)

    def median_ms(job):
        return 1000 * np.median(np.diff([(job(large), time.perf_counter())[1] for _ in range(21)]))

    print_row("a 5 MP frame, ms", "of which finding its part", header=True)
    print_row(median_ms(inspector.inspect), median_ms(finder.scene))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--trays", action="store_true")
    args = arguments.parse_args()
    for each in data_sets(args.data).values():
        with tempfile.TemporaryDirectory() as temporary:
            measure(each, Path(temporary), args.trays)
    write_tables(args)
