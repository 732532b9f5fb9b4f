"""These tests hold backends to PyTorch in float and FP16. export/test_int8.py does the same for INT8."""

import pytest


@pytest.fixture(scope="module")
def model(float_model):
    return float_model


@pytest.fixture(scope="module")
def bundle(float_bundle):
    return float_bundle
