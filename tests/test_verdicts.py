"""What the minimum region may excuse, on made-up outputs of the graph."""

from dataclasses import replace

import numpy as np
import pytest

from ncedge.config import RegionFilterConfig, SetConfig

SHAPE = (384, 512, 3)
SPECK, STAIN = np.s_[2, 2], np.s_[5:8, 4:11]


def verdict(judge, marks, branches=(3, 0.5, 0.5), **outputs):
    cells = np.full((9, 12), 0.3, np.float32)
    for place, value in marks:
        cells[place] = value
    found = {"score": 3, "branches": branches, "map": cells, "product": 0, "novelty": 0.1} | outputs
    return judge({name: np.array(value) for name, value in found.items()}, SHAPE)["verdict"]


def with_config(judge, **settings):
    config = judge.manifest.config.model_copy(update=settings)
    return replace(judge, manifest=judge.manifest.model_copy(update={"config": config}))


@pytest.fixture
def judge(inspector):
    return replace(inspector._judge, min_region=10_000)


def test_a_speck_is_excused_and_a_stain_is_not(judge):
    assert verdict(judge, [(SPECK, 3)]) == "pass"
    assert verdict(judge, [(SPECK, 3), (STAIN, 1.5)]) == "reject"
    assert verdict(replace(judge, min_region=0), [(SPECK, 3)]) == "reject"


def test_a_score_that_the_map_does_not_explain_is_not_excused(judge):
    assert verdict(judge, [(SPECK, 0.9)]) == "reject"
    assert verdict(replace(judge, review=0.8), [(SPECK, 0.9)]) == "reject"


def test_a_speck_does_not_excuse_a_logical_defect(judge):
    histogram = {"set-cnn": SetConfig(kind="set", encoder="cnn")}
    judge = with_config(judge, branches=judge.manifest.config.branches | histogram)
    assert verdict(judge, [(SPECK, 3)], branches=(3, 0.5, 1.5)) == "reject"


def test_the_region_filter_does_not_hide_a_stain(judge):
    judge = with_config(judge, region_filter=RegionFilterConfig(keep=1))
    assert verdict(judge, [(SPECK, 3), (STAIN, 1.5)], filter_settled=0) == "reject"
