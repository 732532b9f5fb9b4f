"""A stored INT8 model keeps its results. Its weights are rounded anew at each load, so that rounding must never change.

The folder `int8` has format 2, and its scores are for the images of `format-2`. Never write it again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ncedge import Inspector
from ncedge.runtime.bundle import Bundle
from ncedge.training.model import TrainedModel

STORED = Path(__file__).parent / "int8"


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_the_bundle_gives_its_stored_scores(backend, precision):
    with Inspector(STORED / "bundle", backend, precision=precision) as inspector:
        for name, score in json.loads((STORED / "scores.json").read_text()).items():
            result = inspector.inspect(STORED.parent / "format-2/images" / name)
            assert result.score == pytest.approx(score, rel=0.02)


def test_the_model_still_computes_what_its_bundle_holds():
    family = TrainedModel.load(STORED / "model", torch.device("cpu")).families[0]
    stored = Bundle.open(STORED / "bundle").families[0]
    probes, graph = stored.probes(), stored.graph("int8").read_bytes()
    assert family.predict(probes["image"], family.state())["score"] == pytest.approx(probes["score"], rel=0.02)
    weights = [each.numpy() for name, each in family.detector.named_buffers() if name.endswith(".weight")]
    assert weights and all(each.dtype == np.int8 and each.tobytes() in graph for each in weights)
