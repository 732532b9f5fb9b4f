"""A preset's image AUROC with each branch alone and left out, in PyTorch.

python benchmarks/branches.py DATA... --preset NAME [--config FILE] [--bf16]
"""

import logging
from pathlib import Path

import numpy as np
import torch

from ncedge.imaging.datasets import find_good_images
from ncedge.models.encoders import Cnn, Transformer
from ncedge.training.config_files import load_config
from ncedge.training.recipe import pick_device

from common import auroc, data_sets, learn, load_tests, parser, print_row


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="fusion")
    arguments.add_argument("--config", type=Path)
    arguments.add_argument("--bf16", action="store_true", help="run the encoders in BF16, to save a CPU time")
    args = arguments.parse_args()
    config = load_config(args.preset, args.config)
    logging.disable(logging.WARNING)
    for encoder in (Transformer, Cnn) if args.bf16 else ():
        encoder.forward = torch.autocast(pick_device().type, torch.bfloat16)(encoder.forward)
    for name, folder in data_sets(args.data).items():
        model = learn(find_good_images([folder]), args.preset, config)
        _, frames, defective = load_tests(folder, model.geometry)
        outputs = model.predict(frames, state := model.state())
        scores = outputs["branches"] * state["calibration.weight"].cpu().numpy()[outputs["product"]]
        print_row(name, "alone", "left out", header=True)
        for index, branch in enumerate(config.branches):
            others = np.linalg.norm(np.delete(scores, index, axis=1), config.fusion.p, axis=1)
            print_row(branch, auroc(outputs["branches"][:, index], defective), auroc(others, defective))
        print_row("fused", auroc(outputs["score"], defective), "")


if __name__ == "__main__":
    main()
