"""What TensorRT for RTX would run on a GPU for the default preset, with the tests' tiny encoders."""

import pytest

from ncedge.runtime.backends.tensorrt import TensorRTBackend
from ncedge.runtime.bundle import Bundle
from tests.kernel_plan import cost_of, plan_of

pytestmark = pytest.mark.slow

# Kernels, those of them that round outside a product, and megabytes moved for a frame. Lower them when a change gains.
BUDGETS = {"fp16": (160, 17, 46), "int8": (162, 17, 60)}


@pytest.fixture(scope="module")
def family(bundle):
    return Bundle.open(bundle).families[0]


@pytest.fixture(scope="module")
def costs(family):
    trt = pytest.importorskip("tensorrt_rtx")
    return {precision: cost_of(plan_of(trt, family.graph(precision))) for precision in BUDGETS}


@pytest.mark.parametrize("precision", BUDGETS)
def test_kernels_conversions_and_memory_traffic_have_not_grown(costs, precision):
    for cost, budget in zip(costs[precision], BUDGETS[precision], strict=True):
        assert budget / 2 < cost <= budget, costs  # far less would mean that the plan is no longer understood


def test_int8_is_tried_first_only_if_it_has_fewer_kernels_and_moves_fewer_bytes(costs, family):
    wins = costs["int8"].kernels < costs["fp16"].kernels and costs["int8"].megabytes < costs["fp16"].megabytes
    assert TensorRTBackend.reduced_precisions(family.precisions)[0] == ("int8" if wins else "fp16")
