"""How training's time and memory grow with ten times the images.

python benchmarks/scaling.py DATA...
"""

import tempfile
from pathlib import Path

from ncedge.datasets.layouts import find_good_images

from common import data_sets, parser, print_row, run_ncedge, write_tables

if __name__ == "__main__":
    args = parser(__doc__).parse_args()
    print_row("set", "images", "training, s", "peak memory, MB", header=True)
    for name, folder in data_sets(args.data).items():
        images = find_good_images([folder])
        for count in (len(images) // 10, len(images) // 10 * 10):
            with tempfile.TemporaryDirectory() as scratch:
                costs = run_ncedge("train", *images[:count], "-o", Path(scratch, "model"))
            print_row(name, count, *map(round, costs))
    write_tables(args)
