"""The patch memory, against plain references written from the equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.signal import convolve2d
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from ncedge.branches.memory.learner import MemoryLearner
from ncedge.branches.memory.module import PatchMemory, coordinates
from ncedge.branches.memory.settings import MemorySettings
from ncedge.branches.origins import LeaveOut, origins_of
from ncedge.models.encoders import unit
from ncedge.models.tensors import take
from tests.tensors import GEOMETRY, randn, seeds, with_origins


@given(seeds)
def test_memory_score_is_the_mean_of_the_top_percent_of_nearest_distances(seed):
    branch = PatchMemory(MemorySettings(kind="memory", encoder="e", depths=[1], rows=64), GEOMETRY, torch.ones(10, 20))
    learner, store, query = MemoryLearner(branch), {}, unit(randn(seed + 1, 1, 200, 16))
    learner.learn(store, *with_origins({"patches": unit(randn(seed, 3, 200, 16))}))
    found = branch({"patches": query}, take(learner.state(store, {}), None))
    nearest = cdist(query[0], store["rows"].float()).min(1)
    assert found["raw_map"].flatten() == pytest.approx(nearest, abs=2e-3)
    assert found["raw"].item() == pytest.approx(np.sort(nearest)[-2:].mean(), abs=2e-3)


@given(seeds)
def test_a_window_scores_neighbouring_cells_together_in_the_graph_and_in_the_evidence(seed):
    watched = torch.ones(20, 30)
    watched[5:9, :7] = 0
    config = MemorySettings(kind="memory", encoder="e", depths=[1], rows=2000, top=0.003, window=3)
    learner, store, patches = MemoryLearner(PatchMemory(config, GEOMETRY, watched)), {}, unit(randn(seed, 3, 600, 16))
    embedding, leave_out = with_origins({"patches": patches})
    evidence = learner.learn(store, embedding, leave_out) | {"origin": embedding["origin"]}
    nearest = cdist(patches[2], patches[:2, watched.flatten() > 0].flatten(0, 1)).min(1).reshape(20, 30)
    means = np.sort(convolve2d(nearest * watched.numpy(), np.ones((3, 3)) / 9, "valid").ravel())
    assert evidence["hardest"].shape[1] < 120
    assert learner.held_out(store, {}, evidence, leave_out)[2].item() == pytest.approx(means[-2:].mean(), abs=2e-3)

    learner.learn(store := {}, *with_origins({"patches": patches[:2]}))
    found = learner.branch({"patches": patches[2:]}, take(learner.state(store, {}), None))
    assert found["raw"].item() == pytest.approx(means[-2:].mean(), abs=2e-3)
    assert found["raw_map"].max().item() == pytest.approx(means[-1], abs=2e-3)


@given(seeds)
def test_a_distrusted_image_loses_its_odd_patches_and_keeps_the_others(seed):
    patches = unit(randn(seed, 1, 200, 16) + 0.01 * randn(seed + 1, 3, 200, 16))
    patches[1, :5], patches[2, :7] = unit(randn(seed + 2, 5, 16)), unit(randn(seed + 3, 7, 16))
    learner, store, _ = reduced_memory(patches)
    learner.distrust(store, torch.tensor([1]), usual=0.1)
    assert store["origins"][:, 0].long().bincount().tolist() == [200, 195, 200]
    assert cdist(patches[1, :5], store["rows"].float()).min() > 0.1


def test_a_memory_that_scores_windows_keeps_a_distrusted_image():
    learner, store, _ = reduced_memory(unit(randn(0, 3, 200, 16)), window=2)
    learner.distrust(store, torch.tensor([1]), usual=0.1)
    assert len(store["rows"]) == 600


@given(seeds)
def test_an_odd_patch_is_shown_with_its_offset_from_the_nearest_row(seed):
    learner, store, _ = reduced_memory(unit(randn(seed, 3, 200, 16)))
    state, query = take(learner.state(store, {}), None), unit(randn(seed + 1, 1, 200, 16))
    branch = PatchMemory(learner.branch.config, GEOMETRY, torch.ones(10, 20), width=16)
    found, rows = branch({"patches": query}, state), state["rows"][0, :600].float()
    points = coordinates(query, state)[0, found["cells"][0]]
    first, second = np.sort(distances := cdist(points, rows), axis=1).T[:2]
    offsets, clear = (points - rows[distances.argmin(1)])[:, :-1], second - first > 1e-3
    assert found["oddest"][0, clear, :7].numpy() == pytest.approx(offsets[clear].numpy(), abs=1e-4)


def reduced_memory(patches, window=1):
    """A memory of 8 dimensions that keeps all of the (N, 200, D) patches: its learner, store and evidence."""
    config = MemorySettings(kind="memory", encoder="e", depths=[1], rows=2000, dimensions=8, window=window)
    learner, store = MemoryLearner(PatchMemory(config, GEOMETRY, torch.ones(10, 20))), {}
    embedding, leave_out = with_origins({"patches": patches})
    return learner, store, learner.learn(store, embedding, leave_out) | {"origin": embedding["origin"]}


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
    held_out = learner.held_out(store, {}, evidence, LeaveOut(evidence["origin"]))[3]
    learner, store, _ = reduced_memory(patches[:3])
    unseen = learner.branch({"patches": patches[3:]}, take(learner.state(store, {}), None))["raw"]
    assert held_out.item() == pytest.approx(unseen.item(), rel=0.02)


def test_an_image_is_scored_against_neither_itself_nor_its_neighbours_nor_its_twins():
    branch = PatchMemory(
        MemorySettings(kind="memory", encoder="e", depths=[1], rows=8000), GEOMETRY, torch.ones(10, 20)
    )
    patches, looks = unit(randn(0, 40, 200, 32)), unit(randn(1, 40, 64))
    patches[11], patches[30], looks[30] = patches[10], patches[10], looks[10]
    origin = origins_of(torch.arange(40), looks, 50 * randn(2, 40, 64))
    learner, store, leave_out = MemoryLearner(branch), {}, LeaveOut(origin)
    evidence = learner.learn(store, {"patches": patches, "origin": origin}, leave_out) | {"origin": origin}
    scores = learner.held_out(store, {}, evidence, leave_out)
    assert scores[10].item() == pytest.approx(scores.median().item(), rel=0.05)
    assert scores == pytest.approx(
        learner.held_out(store, {}, {"patches": patches, "origin": origin}, leave_out), abs=1e-3
    )
