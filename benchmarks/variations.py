"""Good parts in another colour, which must be rejected, and in another light, which must pass.

python benchmarks/variations.py DATA... --bundles DIR    (DIR is what bench.py left with --bundles)

Only good test images that pass are changed. A recolouring counts where it moves the part's mean colour by
10 or more in CIELAB, since turning the hue of a black part changes nothing.
"""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from ncedge import Inspector
from ncedge.datasets.layouts import find_samples
from ncedge.imaging.decoding import read_image
from ncedge.locating.presence import learn_presence, part_mask

from common import data_sets, parser, print_row, write_tables

VISIBLE = 10
LIGHTS = {  # gains of blue, green and red
    "−20%": (0.8, 0.8, 0.8),
    "+20%": (1.2, 1.2, 1.2),
    "warmer": (0.95, 1, 1.05),
    "colder": (1.05, 1, 0.95),
}


def turn_hue(pixels, degrees=60):
    hsv = cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += round(degrees * 256 / 360)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL)


COLOURS = {
    "hue": turn_hue,
    "paler": lambda pixels: cv2.convertScaleAbs(pixels, alpha=0.65, beta=0.35 * 255),
    "darker": lambda pixels: cv2.convertScaleAbs(pixels, alpha=0.6),
}


def part_of(pixels, presence):
    """(H, W) float32 from 0 to 1: what differs from the background within the part's outline."""
    background = np.array(presence.background[::-1], np.float32)
    differs = np.linalg.norm(cv2.blur(pixels, (5, 5)) - background, axis=2) > 0.5 * presence.contrast
    return cv2.GaussianBlur((differs & part_mask(pixels[..., ::-1], presence)).astype(np.float32), (0, 0), 1)


def recoloured(pixels, alpha):
    """Each visible recolouring of the part, by name."""
    for name, change in COLOURS.items():
        changed = cv2.blendLinear(change(pixels), pixels, alpha, 1 - alpha)
        before, after = (
            cv2.cvtColor(each / np.float32(255), cv2.COLOR_BGR2Lab)[alpha > 0.5] for each in (pixels, changed)
        )
        if np.linalg.norm(before - after, axis=1).mean() >= VISIBLE:
            yield name, changed


def measure(inspector, folder):
    """For each change, whether each changed image got the right verdict."""
    good = [read_image(sample.path) for sample in find_samples(folder) if not sample.defect]
    in_colour = all(pixels.ndim == 3 and np.ptp(pixels, axis=2).any() for pixels in good)
    presence = learn_presence([pixels[..., ::-1] for pixels in good]) if in_colour else None
    right = defaultdict(list)
    for pixels in (each for each in good if inspector.inspect(each).verdict == "pass"):
        for name, gains in LIGHTS.items() if in_colour else list(LIGHTS.items())[:2]:
            right[name].append(inspector.inspect(cv2.multiply(pixels, (*gains, 0))).verdict == "pass")
        if in_colour:  # a part that fills the frame is recoloured whole
            alpha = part_of(pixels, presence) if presence else np.ones(pixels.shape[:2], np.float32)
            for name, changed in recoloured(pixels, alpha):
                right[name].append(inspector.inspect(changed).verdict != "pass")
    return right


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--bundles", type=Path, required=True)
    args, total = arguments.parse_args(), defaultdict(list)
    print_row("set", *(f"{name}: rejected" for name in COLOURS), *(f"{name}: passed" for name in LIGHTS), header=True)

    def print_counts(label, right):
        print_row(
            label, *(f"{sum(right[name])}/{len(right[name])}" if right[name] else "" for name in COLOURS | LIGHTS)
        )

    for name, folder in data_sets(args.data).items():
        with Inspector(args.bundles / name / "bundle") as inspector:
            print_counts(name, right := measure(inspector, folder))
        for change, outcomes in right.items():
            total[change] += outcomes
    print_counts("all", total)
    write_tables(args)


if __name__ == "__main__":
    main()
