"""A preset's image AUROC with each branch alone and left out, in PyTorch.

python benchmarks/branches.py DATA... --preset NAME [--config FILE] [--bf16] [--every N]
"""

import logging
from pathlib import Path

import numpy as np
import torch

from ncedge.datasets.layouts import find_good_images
from ncedge.models.device import pick_device
from ncedge.models.encoders import Cnn, Transformer
from ncedge.settings.loading import load_config

from common import auroc, data_sets, learn, load_tests, parser, print_row, write_tables


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="fusion")
    arguments.add_argument("--config", type=Path)
    arguments.add_argument("--bf16", action="store_true", help="run the encoders in BF16, to save a CPU time")
    arguments.add_argument("--every", type=int, default=1, metavar="N", help="train on every Nth image, likewise")
    args = arguments.parse_args()
    config = load_config(args.preset, args.config)
    logging.disable(logging.WARNING)
    for encoder in (Transformer, Cnn) if args.bf16 else ():
        encoder.forward = torch.autocast(pick_device().type, torch.bfloat16)(encoder.forward)
    for name, folder in data_sets(args.data).items():
        model = learn(find_good_images([folder])[:: args.every], args.preset, config)
        _, frames, defective = load_tests(folder, model.geometry)
        outputs = model.predict(frames, state := model.state())
        scores = outputs["branches"] * state["calibration.weight"].cpu().numpy()[outputs["product"]]
        above_floor = state["calibration.reference"][0].cpu().numpy() / model.floors
        print_row(name, "alone", "left out", "99th percentile over its floor", header=True)
        for index, branch in enumerate(config.branches):
            others = np.linalg.norm(np.delete(scores, index, axis=1), config.fusion.p, axis=1)
            alone = auroc(outputs["branches"][:, index], defective)
            print_row(branch, alone, auroc(others, defective), float(above_floor[index]))
        print_row("fused", auroc(outputs["score"], defective), "", "")
        if not all(memories := [branch.kind == "memory" for branch in config.branches.values()]):
            together = np.linalg.norm(scores[:, memories], config.fusion.p, axis=1)
            print_row("the memories alone", auroc(together, defective), "", "")
    write_tables(args)


if __name__ == "__main__":
    main()
