"""How often counting is exact, on a data set with a counts.csv that starts each row with a path and its count.

    python benchmarks/counting.py DATASET --count NAME[=IMAGE:X,Y,W,H] [--counter NAME]

With a marked example, it trains again for every other instance in that image.
"""

import csv
import logging
from pathlib import Path

import numpy as np

from ncedge.datasets.layouts import find_good_images
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.settings.loading import load_config

from common import cache_embeddings, data_sets, learn, load_tests, parser, print_row, write_tables


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--count", required=True)
    arguments.add_argument("--counter")
    args = arguments.parse_args()
    cache_embeddings()
    (folder,) = data_sets(args.data).values()
    with (folder / "counts.csv").open(newline="") as file:
        truth = {folder / row[0]: row[1] for row in csv.reader(file)}
    paths = find_good_images([folder])
    logging.disable(logging.WARNING)

    def measure(concept):
        model = learn(paths, "default", load_config(counts=[concept], counter=args.counter))
        samples, frames, _ = load_tests(folder, model.geometry)
        exact = model.predict(frames, model.state())["counts"][:, 0] == [int(truth[each.path]) for each in samples]
        print_row(concept.rpartition(":")[2], f"{exact.sum()} of {len(exact)}")
        return model

    print_row("concept or box", "exact counts", header=True)
    model = measure(args.count)
    (concept,) = model.config.branches["count"].concepts
    if concept.image:
        pixels = read_image(Path(concept.image))
        found = model.predict(preprocess(pixels, model.geometry)[None], model.state())
        way_back = AnomalyMap(found["map"][0], model.geometry, pixels.shape[:2])
        for box in found["instances"][0, 0, : int(found["counts"][0, 0])] * np.tile(model.geometry.size, 2):
            measure(f"{concept.name}={concept.image}:{','.join(map(str, way_back.box_in_source(*box)))}")
    write_tables(args)


if __name__ == "__main__":
    main()
