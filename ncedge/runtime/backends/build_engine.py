"""Build one TensorRT engine. Runs as a child process, because the builder can crash.

Usage: python -m ncedge.runtime.backends.build_engine MODULE GRAPH ENGINE MAX_PRODUCTS TIMINGS [--portable]
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ncedge.errors import NcedgeError, describe
from ncedge.formats.storage import write_whole

# Turing (SM75) is left to the station's own build: including it would hold newer GPUs back.
PORTABLE_TARGETS = ("SM80", "SM86", "SM89", "SM120", "SM121")


def configure(trt: Any, logger: Any, graph: Path, max_products: int, targets: Sequence[str]) -> tuple[Any, ...]:
    """The builder, network, config and parser of a strongly typed engine. The graph's own casts decide its precision.

    The parser holds the weights, so it must outlive the build. Only TensorRT for RTX takes `targets`.
    """
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        causes = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise NcedgeError(f"cannot parse {graph.name}: {'; '.join(causes)}")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # TF32 would round FP32 products to 10 bits
    if hasattr(trt.BuilderFlag, "STRICT_NANS"):  # or it may simplify a NaN away
        config.set_flag(trt.BuilderFlag.STRICT_NANS)
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        products, *rest = tensor.shape
        if products == -1:
            profile.set_shape(tensor.name, (1, *rest), (1, *rest), (max_products, *rest))
    if config.add_optimization_profile(profile) < 0:
        raise NcedgeError("the optimisation profile was refused")
    if hasattr(trt, "ComputeCapability"):  # TensorRT for RTX
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot be recorded as a CUDA graph
        config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            if not config.set_compute_capability(getattr(trt.ComputeCapability, target), index):
                raise NcedgeError(f"cannot target {target}")
    return builder, network, config, parser


def build(trt: Any, graph: Path, max_products: int, timings: Path, portable: bool) -> bytes:
    logger, targets = trt.Logger(trt.Logger.WARNING), PORTABLE_TARGETS if portable else ("CURRENT",)
    builder, network, config, _parser = configure(trt, logger, graph, max_products, targets)
    if not hasattr(trt, "ComputeCapability"):  # kernel timings from earlier builds on this GPU make the next one quick
        cache = config.create_timing_cache(timings.read_bytes() if timings.is_file() else b"")
        if cache is None or not config.set_timing_cache(cache, False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise NcedgeError("the builder returned no engine")
    if not hasattr(trt, "ComputeCapability"):
        with suppress(OSError):
            write_whole(timings, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)


if __name__ == "__main__":
    module, graph, engine, max_products, timings, *flags = sys.argv[1:]
    try:
        plan = build(import_module(module), Path(graph), int(max_products), Path(timings), "--portable" in flags)
        Path(engine).write_bytes(plan)
    except Exception as error:
        print(describe(error))
        sys.exit(1)
