"""The patch memory, against plain references written from the equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.signal import convolve2d
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from ncedge.branches.memory import PatchMemory
from ncedge.models.encoders import unit
from ncedge.models.tensors import take
from ncedge.settings.branches import MemorySettings
from tests.tensors import numbered, placed, randn, seeds


def learned(patches, watched=None, **settings):
    """A memory of some (N, L, D) patches: the branch, its store and its state."""
    branch = PatchMemory(MemorySettings(kind="memory", encoder="e", **{"rows": 2000} | settings), placed(watched))
    store = branch.learn({}, numbered({"patches": patches}))
    return branch, store, take(branch.state(store, {}), None)


def held_out(branch, store, patches):
    evidence = numbered(branch.evidence(store, numbered({"patches": patches})))
    return branch.held_out(store, {}, evidence)["raw"], evidence


@given(seeds)
def test_memory_score_is_the_mean_of_the_top_percent_of_nearest_distances(seed):
    branch, store, state = learned(unit(randn(seed, 3, 200, 16)), rows=64)
    found = branch({"patches": (query := unit(randn(seed + 1, 1, 200, 16)))}, state)
    nearest = cdist(query[0], state["rows"][0].float() + state["centre"]).min(1)
    assert cdist(state["rows"][0].float() + state["centre"], store["rows"].float()).min(1).max() < 2e-3
    assert found["raw_map"].flatten() == pytest.approx(nearest, abs=2e-3)
    assert found["raw"].item() == pytest.approx(np.sort(nearest)[-2:].mean(), abs=2e-3)


@given(seeds)
def test_a_window_scores_neighbouring_cells_together_in_the_graph_and_in_the_evidence(seed):
    watched, patches = torch.ones(20, 30), unit(randn(seed, 3, 600, 16))
    watched[5:9, :7] = 0
    nearest = cdist(patches[2], patches[:2, watched.flatten() > 0].flatten(0, 1)).min(1).reshape(20, 30)
    means = np.sort(convolve2d(nearest * watched.numpy(), np.ones((3, 3)) / 9, "valid").ravel())
    scores, evidence = held_out(*learned(patches, watched, top=0.003, window=3)[:2], patches)
    assert evidence["hardest"].shape[1] < 120 and scores[2].item() == pytest.approx(means[-2:].mean(), abs=2e-3)

    branch, _, state = learned(patches[:2], watched, top=0.003, window=3)
    found = branch({"patches": patches[2:]}, state)
    assert found["raw"].item() == pytest.approx(means[-2:].mean(), abs=2e-3)
    assert found["raw_map"].max().item() == pytest.approx(means[-1], abs=2e-3)


@given(seeds)
def test_the_oddest_patches_that_are_kept_are_those_that_a_station_finds(seed):
    branch, store, state = learned(unit(randn(seed, 3, 200, 16)), dimensions=8)
    image = {"patches": unit(randn(seed + 1, 1, 200, 16)), "serial": torch.tensor([-1])}
    found, kept = branch(image, state), branch.held_out(store, {}, branch.evidence(store, image) | image)
    distances, cells = found["distances"][0].topk(branch.oddest_count)
    assert kept["distances"][0].numpy() == pytest.approx(distances.numpy(), abs=2e-3)
    assert cdist(kept["patches"][0, :3], found["patches"][0, cells]).min(1) == pytest.approx(0, abs=2e-3)


@given(seeds)
def test_a_reduced_memory_compares_principal_components_and_the_length_of_the_rest(seed):
    branch, store, state = learned(unit(randn(seed, 3, 200, 16) * torch.linspace(1, 0.2, 16)), dimensions=8)
    rows, query = store["rows"].double().numpy(), unit(randn(seed + 1, 1, 200, 16))
    pca = PCA(7, svd_solver="full").fit(rows)

    def reduce(points):
        along = pca.transform(points)
        return np.c_[along, 2 * np.linalg.norm(points - pca.inverse_transform(along), axis=1)]

    assert state["rows"].shape == (1, 2000, 8)
    nearest = cdist(reduce(query[0].double().numpy()), reduce(rows)).min(1)
    assert branch({"patches": query}, state)["raw_map"].flatten() == pytest.approx(nearest, abs=3e-3)


def test_a_reduced_memory_sees_damage_outside_its_basis_until_it_has_learned_it():
    good = unit(randn(0, 3, 200, 16) * torch.tensor([1.0] * 7 + [0.01] * 9))
    odd = good[:1].clone()
    odd[0, :2, 15] = 0.5  # too few patches to turn the basis
    memories = (learned(patches, dimensions=8) for patches in (good, torch.cat([good, odd])))
    before, after = (branch({"patches": odd}, state)["raw"].item() for branch, _, state in memories)
    assert before > 0.5 and after < 0.05


def test_held_out_scores_are_those_of_new_images():
    torch.manual_seed(0)
    patches = unit(randn(0, 1, 200, 32) + 0.3 * randn(1, 120, 200, 32))
    branch, store, state = learned(patches[:60], dimensions=16)
    new = torch.cat([branch({"patches": image[None]}, state)["raw"] for image in patches[60:]])
    assert held_out(branch, store, patches[:60])[0].median().item() == pytest.approx(new.median().item(), rel=0.03)


def test_leaving_out_an_image_leaves_no_hole_where_its_row_stood_for_all():
    patches = unit(randn(0, 1, 1, 16) + 0.3 * randn(1, 30, 200, 16))
    patches[:, :4] = -unit(randn(0, 1, 1, 16))  # far from the rest, and the same in every image
    scores = held_out(*learned(patches, rows=1000)[:2], patches)[0]
    assert scores.max() < 1.5 * scores.median()
