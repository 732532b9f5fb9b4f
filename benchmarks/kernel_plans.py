"""The work that TensorRT for RTX plans for each graph of some bundles, for one frame. It needs no GPU.

python -m benchmarks.kernel_plans BUNDLE...
"""

import argparse
from pathlib import Path

import tensorrt_rtx

from benchmarks.common import add_write_option, print_row, write_tables
from ncedge.runtime.backends.tensorrt import TensorRTBackend
from ncedge.runtime.bundle import Bundle
from tests.kernel_plan import cost_of, plan_of


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("bundles", type=Path, nargs="+")
    args = add_write_option(arguments).parse_args()
    print_row("preset", "engine", "kernels", "of which round to 8 bits", "MB moved", header=True)
    for bundle in map(Bundle.open, args.bundles):
        family = bundle.families[0]
        for precision in TensorRTBackend.reduced_precisions(family.precisions):
            plan = plan_of(tensorrt_rtx, family.graph(precision))
            print_row(f"`{bundle.manifest.preset}`", precision.upper(), *cost_of(plan))
    write_tables(args)


if __name__ == "__main__":
    main()
