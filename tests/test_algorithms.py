"""The detector's mathematics, against plain references written from the equations."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.covariance import ShrunkCovariance
from sklearn.decomposition import PCA

from ncedge.calibration.limits import calibrate, images_needed, support, suspects, upper_limit
from ncedge.config import CountConfig, FusionConfig, MemoryConfig, SetConfig
from ncedge.config_files import load_config
from ncedge.manifests import Geometry
from ncedge.models.counting import Counting
from ncedge.models.encoders import unit
from ncedge.models.fusion import p_norm
from ncedge.models.patch_memory import PatchMemory
from ncedge.models.set_features import SetFeatures
from ncedge.models.tensors import take
from ncedge.models.tiling import Tiling
from ncedge.runtime.verdicts import Judge
from ncedge.training.coreset import greedy_coreset
from ncedge.training.count_learner import CountLearner, operating_gap
from ncedge.training.memory_learner import MemoryLearner
from ncedge.training.origins import Kinship, origins_of
from ncedge.training.set_learner import SetLearner

seeds = st.integers(0, 10_000)
GEOMETRY = Geometry(size=(280, 140), tile=(280, 140), patch=14)


def randn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def with_origins(embedding, seed=0):
    count = len(next(iter(embedding.values())))
    origin = origins_of(torch.arange(count), unit(randn(seed, count, 64)))
    return embedding | {"origin": origin}, Kinship(origin)


@given(seeds, st.integers(2, 700), st.integers(1, 300))
def test_coreset_makes_the_plain_greedy_choices(seed, count, size):
    points = randn(seed, count, 5).double()
    distances, expected = cdist(points, points), [0]
    while len(expected) < min(size, count):
        expected.append(int(distances[expected].min(0).argmax()))
    assert sorted(greedy_coreset(points, size).tolist()) == sorted(expected)


def test_coreset_never_repeats_a_point_even_among_duplicates():
    assert len(set(greedy_coreset(randn(0, 3, 8).repeat(200, 1), 50).tolist())) == 50


@given(seeds)
def test_memory_score_is_the_mean_of_the_top_percent_of_nearest_distances(seed):
    branch = PatchMemory(MemoryConfig(kind="memory", encoder="e", depths=[1], rows=64), GEOMETRY, torch.ones(10, 20))
    learner, store, query = MemoryLearner(branch), {}, unit(randn(seed + 1, 1, 200, 16))
    learner.learn(store, *with_origins({"patches": unit(randn(seed, 3, 200, 16))}))
    found = branch({"patches": query}, take(learner.state(store, {}), None))
    nearest = cdist(query[0], store["rows"].float()).min(1)
    assert found["raw_map"].flatten() == pytest.approx(nearest, abs=2e-3)
    assert found["raw"].item() == pytest.approx(np.sort(nearest)[-2:].mean(), abs=2e-3)


def reduced_memory(patches):
    """A memory of 8 dimensions that keeps all of the (N, 200, D) patches: its learner, store and evidence."""
    config = MemoryConfig(kind="memory", encoder="e", depths=[1], rows=2000, dimensions=8)
    learner, store = MemoryLearner(PatchMemory(config, GEOMETRY, torch.ones(10, 20))), {}
    embedding, kinship = with_origins({"patches": patches})
    return learner, store, learner.learn(store, embedding, kinship) | {"origin": embedding["origin"]}


@given(seeds)
def test_a_reduced_memory_compares_principal_components_and_the_length_of_the_rest(seed):
    spread = torch.linspace(1, 0.2, 16)
    learner, store, _ = reduced_memory(unit(randn(seed, 3, 200, 16) * spread))
    rows, query = store["rows"].double().numpy(), unit(randn(seed + 1, 1, 200, 16))
    pca = PCA(7, svd_solver="full").fit(rows)

    def reduce(points):
        along = pca.transform(points)
        return np.c_[along, 2 * np.linalg.norm(points - pca.inverse_transform(along), axis=1)]

    state = take(learner.state(store, {}), None)
    assert state["rows"].shape == (1, 2000, 8)
    nearest = cdist(reduce(query[0].double().numpy()), reduce(rows)).min(1)
    assert learner.branch.distances(query, state)[0] == pytest.approx(nearest, abs=3e-3)


def test_a_reduced_memory_sees_damage_outside_its_basis_until_it_has_learned_it():
    good = unit(randn(0, 3, 200, 16) * torch.tensor([1.0] * 7 + [0.01] * 9))
    odd = good[:1].clone()
    odd[0, :2, 15] = 0.5  # too few patches to turn the basis
    scores = []
    for learned in (good, torch.cat([good, odd])):
        learner, store, _ = reduced_memory(learned)
        scores.append(learner.branch({"patches": odd}, take(learner.state(store, {}), None))["raw"].item())
    assert scores[0] > 0.5
    assert scores[1] < 0.05


def test_a_held_out_image_has_no_share_in_the_basis():
    patches = unit(randn(0, 4, 200, 16) * torch.tensor([1.0] * 6 + [0.01] * 10))
    patches[3] = unit(patches[3] + randn(1, 200, 1) * torch.eye(16)[15])
    learner, store, evidence = reduced_memory(patches)
    held_out = learner.held_out(store, {}, evidence, Kinship(evidence["origin"]))[3]
    learner, store, _ = reduced_memory(patches[:3])
    unseen = learner.branch({"patches": patches[3:]}, take(learner.state(store, {}), None))["raw"]
    assert held_out.item() == pytest.approx(unseen.item(), rel=0.02)


def test_an_image_is_scored_against_neither_itself_nor_its_neighbours_nor_its_twins():
    branch = PatchMemory(MemoryConfig(kind="memory", encoder="e", depths=[1], rows=8000), GEOMETRY, torch.ones(10, 20))
    patches, looks = unit(randn(0, 40, 200, 32)), unit(randn(1, 40, 64))
    patches[11], patches[30], looks[30] = patches[10], patches[10], looks[10]
    origin = origins_of(torch.arange(40), looks)
    learner, store, kinship = MemoryLearner(branch), {}, Kinship(origin)
    evidence = learner.learn(store, {"patches": patches, "origin": origin}, kinship) | {"origin": origin}
    scores = learner.held_out(store, {}, evidence, kinship)
    assert scores[10].item() == pytest.approx(scores.median().item(), rel=0.05)
    assert scores == pytest.approx(
        learner.held_out(store, {}, {"patches": patches, "origin": origin}, kinship), abs=1e-3
    )


@pytest.mark.parametrize("images", [6, 40])  # fewer and more than the 15 dimensions
def test_set_score_is_the_whitened_distance_between_projection_histograms(images):
    config = SetConfig(kind="set", encoder="e", projections=3, rows=64)
    branch = SetFeatures(config, GEOMETRY, torch.ones(10, 20))
    learner, store, elements = SetLearner(branch), {}, randn(0, images + 1, 200, 8)
    learner.learn(store, *with_origins({"elements": elements[:-1]}))

    def histogram(frame):
        return [
            np.mean([float(element @ direction) <= threshold for element in frame])
            for level in store["thresholds"]
            for direction, threshold in zip(store["directions"].float().T, level, strict=True)
        ]

    *good, query = map(histogram, elements)
    precision = ShrunkCovariance(shrinkage=0.1).fit(good).precision_
    found = branch({"elements": elements[-1:]}, take(learner.state(store, {}), None))
    assert found["raw"].item() == pytest.approx(cdist([query], good, "mahalanobis", VI=precision).min(), rel=1e-3)


@given(seeds)
def test_count_score_is_the_reliability_weighted_deviation(seed):
    concepts = [{"name": name, "image": "x", "box": (0, 0, 1, 1), "extent": (0.2, 0.2)} for name in "ab"]
    branch = Counting(CountConfig(kind="count", encoder="e", concepts=concepts), GEOMETRY, torch.ones(10, 20), None)
    *good, query = randn(seed, 21, 2, 8).sigmoid().sort(descending=True).values
    state = CountLearner(branch, GEOMETRY, None).state({}, {"ranked": torch.stack(good)})
    expected = 0
    for concept, levels in enumerate(state["levels"]):
        for level in levels:
            counts = [int((image[concept] > level).sum()) for image in good]
            mean, deviation = np.mean(counts), max(np.std(counts), 0.3)
            weight = 1 / (1 + (deviation / (mean + 0.3) / 0.25) ** 2)
            expected += weight * abs(int((query[concept] > level).sum()) - mean) / deviation
    assert branch.deviations(query[None], take(state, None)).sum().item() == pytest.approx(expected, rel=1e-4)


def test_operating_points_lie_in_the_gap_however_low_the_confidences():
    confidences = torch.tensor([0.09, 0.08, 0.07, 0.01, 0.005]) * (1 + 0.05 * randn(0, 30, 5))
    usual, bottom, top = operating_gap(confidences)
    assert usual == 3 and 0.009 < bottom < 0.012 and 0.06 < top < 0.07


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=5), st.floats(1, 16))
def test_p_norm_matches_the_definition_and_cannot_overflow(scores, p):
    expected = sum(score**p for score in scores) ** (1 / p)
    assert p_norm(torch.tensor([scores]), p).item() == pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_the_papers_calibration_divides_by_the_99th_percentile():
    raw = np.random.default_rng(0).uniform(1, 2, (200, 2)) * [1, 50]
    calibration = calibrate(raw, np.zeros(2) + 0.1, np.ones(2), FusionConfig(), 0.05)
    assert calibration.branches(raw) == pytest.approx(raw / np.percentile(raw, 99, axis=0))
    assert (calibration.score(raw, 6) > 1).mean() == pytest.approx(0.05, abs=0.005)


def test_matched_medians_put_unlike_branches_on_one_scale():
    raw = np.exp(np.random.default_rng(0).normal(0, [0.05, 0.3], (300, 2)))
    calibration = calibrate(raw, np.zeros(2) + 0.1, np.ones(2), FusionConfig(quantile=0.9, median=0.8), 0.05)
    assert (
        pytest.approx(np.array([[0.8, 1]] * 2), abs=1e-3)
        == np.quantile(calibration.branches(raw), [0.5, 0.9], axis=0).T
    )


@pytest.mark.parametrize(("images", "rate"), [(19, 0.05), (60, 0.05), (300, 0.01), (30, 0.01)])
def test_the_limit_rejects_the_share_that_was_asked_for(images, rate):
    samples = np.random.default_rng(0).exponential(size=(3000, images))
    achieved = np.mean([math.exp(-upper_limit(scores, rate)) for scores in samples])
    assert achieved == pytest.approx(rate, rel=0.15 if rate * (images + 1) >= 1 else 0.5)  # else extrapolated


def test_users_are_told_what_their_images_support():
    assert images_needed(0.01) == (99, 299)
    assert "extrapolated" in support(98, 0.01) and "on average" in support(99, 0.01)
    assert support(299, 0.01) == "299 images support 1% false rejects."


def test_one_defective_good_image_does_not_drag_the_limit():
    raw = np.random.default_rng(0).normal(0.4, 0.01, (40, 2))
    raw[7, 1] = 0.9
    floors = np.full(2, 0.1)
    assert suspects(raw, floors).nonzero()[0].tolist() == [7]
    assert calibrate(raw, floors, np.ones(2), FusionConfig(), 0.01).score(np.array([0.4, 0.6]), 6) > 1


@given(st.integers(8, 70), st.integers(8, 70), st.integers(8, 24))
def test_tiles_stitch_back_into_the_frame(rows, columns, side):
    tiling = Tiling(Geometry(size=(columns, rows), tile=(min(side, columns), min(side, rows)), patch=1), 1)
    frames = randn(0, 2, 3, rows, columns)
    assert torch.equal(tiling.stitch(tiling.cut(frames).flatten(2).transpose(1, 2)), frames)


@pytest.mark.parametrize(
    ("preset", "scores", "axis"),
    [
        ("fusion", [1.5, 0.9, 1.2, 1.2], "logical"),
        ("fusion", [1.3, 0.9, 1.2, 1.2], "structural"),
        ("default", [1.1, 0.9, 0.9, 2.0], "structural"),
        ("default", [0.9, 0.9, 0.9, 1.4], "logical"),
    ],
)
def test_the_axis_is_the_one_furthest_above_normal(preset, scores, axis):
    config = load_config(preset)
    axes = {name: "logical" if branch.kind == "set" else "structural" for name, branch in config.branches.items()}
    assert Judge(SimpleNamespace(config=config, branches=axes), None, None, None, 0)._axis(np.array(scores)) == axis
