"""Parts at any angle and moved by up to 10%: still, as by default, and with a free pose.

python benchmarks/pose.py DATA...

Each test image is turned and moved whole, a good one three times, with its corners filled from its edges.
The last row finds the part by its outline and turns its long axis upright, in place of learning turned copies.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np

import ncedge
from ncedge.datasets.layouts import find_good_images, find_samples
from ncedge.imaging.decoding import read_image, write_image
from ncedge.locating.presence import learn_presence, part_mask

from common import auroc, data_sets, parser, print_row, write_tables


def moved(pixels, centre, degrees, shift):
    pose = cv2.getRotationMatrix2D(centre, degrees, 1)
    pose[:, 2] += shift
    return cv2.warpAffine(pixels, pose, pixels.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def anyhow(pixels, rng):
    size = np.array(pixels.shape[1::-1])
    return moved(pixels, size / 2, rng.uniform(0, 360), rng.uniform(-0.1, 0.1, 2) * size)


def aligned(pixels, presence):
    found = cv2.moments(part_mask(pixels[..., ::-1], presence).view(np.uint8))
    centre = np.array([found["m10"], found["m01"]]) / max(1, found["m00"])
    degrees = np.degrees(np.arctan2(2 * found["mu11"], found["mu20"] - found["mu02"]) / 2)
    upright = 90 * (pixels.shape[0] > pixels.shape[1])
    return moved(pixels, centre, degrees + upright, np.array(pixels.shape[1::-1]) / 2 - centre)


def measure(folder, scratch):
    rng, samples, good = np.random.default_rng(0), find_samples(folder), find_good_images([folder])
    still = [(read_image(sample.path), bool(sample.defect)) for sample in samples]
    turned = [(anyhow(pixels, rng), bad) for pixels, bad in still for _ in range(1 if bad else 3)]

    def trained(name, images, **options):
        model = ncedge.train(images, scratch / name, false_reject=0.05, **options)
        return ncedge.Inspector(model.export(scratch / f"{name}-bundle", target="onnx", precision="fp32"))

    def row(label, inspector, tests):
        results, bad = [inspector.inspect(pixels) for pixels, _ in tests], np.array([bad for _, bad in tests])
        passed = np.array([result.verdict == "pass" for result in results])
        mistakes = f"{(~passed[~bad]).sum()}/{(~bad).sum()}", f"{passed[bad].sum()}/{bad.sum()}"
        print_row(label, auroc([result.score for result in results], bad), *mistakes)

    print_row(folder.name, "image AUROC", "false rejects", "escapes", header=True)
    row("default, still parts", default := trained("default", good), still)
    row("default, turned parts", default, turned)
    row("free pose, turned parts", trained("free", good, free_pose=True), turned)
    if presence := learn_presence([read_image(path)[..., ::-1] for path in good[:16]]):
        for index, path in enumerate(good):
            write_image(scratch / f"upright/{index}.png", aligned(read_image(path), presence))
        upright = [(aligned(pixels, presence), bad) for pixels, bad in turned]
        row("aligned, turned parts", trained("aligned", scratch / "upright"), upright)


if __name__ == "__main__":
    args = parser(__doc__).parse_args()
    for each in data_sets(args.data).values():
        with tempfile.TemporaryDirectory() as temporary:
            measure(each, Path(temporary))
    write_tables(args)
