"""One model for several products: learned as one stream, shuffled, and through one update each.

python benchmarks/stream.py DATA...
"""

import logging
import tempfile
from pathlib import Path

import numpy as np

from ncedge.imaging.datasets import find_good_images
from ncedge.training.commands import new_recipe
from ncedge.training.config_files import load_config
from ncedge.training.model import TrainedModel
from ncedge.training.stream import Stream

from common import auroc, cache_embeddings, data_sets, load_tests, parser, print_row


def measure(model, folder):
    """Image AUROC, and the share of good images that are recognised as one and the same product."""
    _, frames, defective = load_tests(folder, model.geometry)
    outputs = model.predict(frames, model.state())
    known = outputs["product"][~defective & (outputs["novelty"] <= 1)]
    return auroc(outputs["score"], defective), np.bincount(known, minlength=1).max() / np.sum(~defective)


def main():
    sets, config, cache = data_sets(parser(__doc__).parse_args().data), load_config(), {}
    segments = {name: find_good_images([folder]) for name, folder in sets.items()}
    everything = [path for paths in segments.values() for path in paths]
    logging.disable(logging.WARNING)

    def trained(paths):
        # Every model takes the first product's input size, as one that grows by updates must.
        model = new_recipe(next(iter(segments.values())), "default", config)
        cache_embeddings(model, cache)
        Stream(model).learn(paths)
        return model

    def measure_all(model):
        return [measure(model, folder) for folder in sets.values()], len(model.products)

    rows = {"one stream": measure_all(trained(everything))}
    order = np.random.default_rng(0).permutation(len(everything))
    rows["shuffled"] = measure_all(trained([everything[index] for index in order]))

    after_own = []
    with tempfile.TemporaryDirectory() as scratch:
        model = None
        for name, paths in segments.items():
            if model:
                model = TrainedModel.load(Path(scratch, "model"), model.device).recipes[0]
                cache_embeddings(model, cache)
                Stream(model).learn(paths)
            model = model or trained(paths)
            TrainedModel("default", [model]).save(Path(scratch, "model"))
            after_own.append(measure(model, sets[name]))
        rows["right after its own update"], rows["after all updates"] = (after_own, ""), measure_all(model)

    print_row("image AUROC", *sets, "mean", "products found", "good images recognised, %", header=True)
    for label, (results, products) in rows.items():
        aurocs, recognised = np.transpose(results)
        print_row(label, *aurocs, aurocs.mean(), products, 100 * recognised.mean())


if __name__ == "__main__":
    main()
