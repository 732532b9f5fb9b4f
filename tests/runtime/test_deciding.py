"""The rule that gives a verdict, on made-up findings."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncedge.formats.bundle import BranchInfo
from ncedge.formats.products import Geometry
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.runtime.deciding import Rules, decide
from ncedge.runtime.explaining import axis_of, explain
from ncedge.runtime.findings import BranchScore, Count, Findings

GEOMETRY = Geometry(size=(12, 9), tile=(12, 9), patch=1)
SPECK, STAIN = np.s_[2, 2], np.s_[5:8, 4:11]  # a cell is 100 source pixels
SPECKS_PASS = Rules(min_region=500)
BRANCHES = (
    BranchInfo(name="memory", axis="structural", local=True),
    BranchInfo(name="maximum", axis="logical", echoes=True),
    BranchInfo(name="histogram", axis="logical"),
    BranchInfo(name="count", axis="logical", counts=("screw",), veto=True),
)


def anomaly(marks):
    cells = np.full((9, 12), 0.3, np.float32)
    for place, value in marks:
        cells[place] = value
    return AnomalyMap(cells, GEOMETRY, (90, 120))


def findings(scores, marks=(), limit=1.1, **others):
    """Fused as the graph would."""
    known = {
        "score": float(np.linalg.norm(scores, 6)) / limit,
        "limit": limit,
        "norm": 6,
        "branches": tuple(BranchScore(info, score, 1) for info, score in zip(BRANCHES, scores, strict=False)),
        "product": SimpleNamespace(name="plate"),
        "unknown": False,
        "anomaly": anomaly(marks),
        "unfiltered": anomaly(marks),
    }
    return Findings(**known | others)


def verdict(found, rules=SPECKS_PASS):
    return decide(found.evidence(rules), rules)


def screws(observed, expected, steady=True):
    return (Count("screw", observed, expected, 0, [], steady),)


scores = st.lists(st.floats(0, 1.3) | st.floats(0, 9), min_size=4, max_size=4)
marks = st.lists(st.tuples(st.sampled_from([SPECK, STAIN, np.s_[0, 9:11]]), st.floats(0.5, 4)), max_size=3)
rules = st.builds(Rules, st.none() | st.floats(0.3, 1), st.sampled_from([0, 150, 500, 10_000]))
SEVERITY = ("pass", "review", "reject")


@settings(max_examples=1500)
@given(scores, marks, st.floats(0.5, 3), rules, st.integers(0, 3), st.floats(0, 9))
def test_more_evidence_never_gives_a_milder_verdict(scores, marks, limit, rules, raised, rise):
    before = findings(scores, marks, limit)
    higher = findings([score + rise * (index == raised) for index, score in enumerate(scores)], marks, limit)
    assert SEVERITY.index(verdict(higher, rules)) >= SEVERITY.index(verdict(before, rules))
    assert verdict(replace(before, counts=screws(3, 4)), rules) == "reject"
    assert verdict(replace(before, empty=True), rules) == "reject"
    assert verdict(replace(before, unknown=True), rules) == "reject"
    assert verdict(replace(before, fault="too wide"), rules) == "error"
    assert verdict(replace(before, score=math.nan), rules) == "error"


@settings(max_examples=300)
@given(scores, marks, st.floats(0.5, 3), rules, st.floats(1, 9))
def test_a_speck_excuses_nothing_that_the_map_cannot_show(scores, marks, limit, rules, speck):
    without = verdict(findings([0, *scores[1:]], (), limit), rules)
    assert (
        without == "pass" or verdict(findings([speck, *scores[1:]], [*marks, (SPECK, speck)], limit), rules) != "pass"
    )


def test_a_speck_is_excused_and_a_stain_is_not():
    assert verdict(findings([3, 0.5], [(SPECK, 3)])) == "pass"
    assert verdict(findings([3, 0.5], [(SPECK, 3), (STAIN, 1.5)])) == "reject"
    assert verdict(findings([3, 0.5], [(SPECK, 3)]), Rules()) == "reject"


def test_a_score_that_the_map_does_not_explain_is_not_excused():
    assert verdict(findings([3, 0.5], [(SPECK, 0.9)])) == "reject"
    assert verdict(findings([3, 0.5], [(SPECK, 0.9)]), Rules(0.8, 500)) == "reject"


@pytest.mark.parametrize("logical", [(8, 0.5, 0), (0.5, 1.05, 0), (0.5, 0.5, 2)])
def test_a_speck_does_not_excuse_a_logical_defect(logical):
    assert verdict(findings([3, *logical], [(SPECK, 3)])) == "reject"


def test_the_region_filter_does_not_hide_a_stain():
    assert verdict(findings([3, 0.5], [(SPECK, 3), (STAIN, 1.5)], anomaly=anomaly([(SPECK, 3)]))) == "reject"


@pytest.mark.parametrize(("observed", "expected"), [(0, 1), (1, 0), (5, 4)])
def test_a_miscount_of_a_steady_thing_is_rejected_at_any_score_and_named(observed, expected):
    found = findings([0.5] * 4, counts=screws(observed, expected))
    result = explain(found, verdict(found), SPECKS_PASS, None)
    assert (result.verdict, result.axis) == ("reject", "logical")
    assert result.reason == f"screw: {observed}, expected {expected}"
    assert verdict(findings([0.5] * 4, counts=screws(observed, expected, steady=False))) == "pass"


@pytest.mark.parametrize(
    ("scores", "axis"),
    [([1.4, 0, 1.5], "logical"), ([1.4, 0, 1.3], "structural"), ([1.1, 2.0], "structural"), ([0.9, 1.4], "logical")],
)
def test_the_axis_is_the_one_furthest_above_normal(scores, axis):
    assert axis_of(findings(scores).branches) == axis
