"""One model for several products, learned as one stream with no labels, through its exported bundle.

python benchmarks/stream.py DATA... [--shuffle]

Compare its figures with those of bench.py, which trains a model for each.
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import ncedge
from ncedge.datasets.layouts import find_good_images, find_samples

from common import auroc, data_sets, parser, print_row, write_tables


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--shuffle", action="store_true")
    args, aurocs = arguments.parse_args(), []
    sets = data_sets(args.data)
    paths = find_good_images(sets.values())
    if args.shuffle:
        np.random.default_rng(0).shuffle(paths)
    with tempfile.TemporaryDirectory() as scratch:
        model = ncedge.train(paths, Path(scratch, "model"), false_reject=0.05)
        print(f"Products found: {model.products}")
        inspector = ncedge.Inspector(model.export(Path(scratch, "bundle"), target="onnx", precision="fp32"))
    print_row("set", "image AUROC", "good images recognised", header=True)
    for name, folder in sets.items():
        samples = find_samples(folder)
        results = [inspector.inspect(sample.path) for sample in samples]
        defective = np.array([sample.defect is not None for sample in samples])
        products = Counter(result.product for result, bad in zip(results, defective, strict=True) if not bad)
        aurocs.append(auroc([result.score for result in results], defective))
        print_row(name, aurocs[-1], f"{products[name]}/{products.total()}")
    print_row("mean", f"{np.mean(aurocs):.2f}", "")
    write_tables(args)


if __name__ == "__main__":
    main()
