"""The layout branch against plain loops, on cells that are drawn at random."""

from itertools import product

import numpy as np
import pytest
import torch

from ncedge.branches.layout import Layout
from ncedge.models.branch import Placement
from ncedge.models.tensors import take
from ncedge.settings.branches import LayoutSettings

ROWS, COLUMNS, WIDTH, IMAGES = 5, 7, 6, 8


@pytest.fixture
def learned():
    torch.manual_seed(0)
    settings = LayoutSettings(kind="layout", encoder="cnn", dimensions=WIDTH, rows=IMAGES + 2)
    branch = Layout(settings, Placement(None, torch.ones(ROWS, COLUMNS), WIDTH, {}, {}))
    cells = torch.randn(ROWS * COLUMNS, WIDTH) + 0.1 * torch.randn(IMAGES + 1, ROWS * COLUMNS, WIDTH)
    return branch, branch.learn({}, {"cells": cells[1:], "serial": torch.arange(IMAGES)}), cells


def raw(branch, store, cells):
    return branch({"cells": cells[None]}, take(branch.state(store, {}), None))["raw"].item()


def nearest(image, references):
    image, references = image.reshape(ROWS, COLUMNS, -1), references.reshape(-1, ROWS, COLUMNS, WIDTH)
    padded, best = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge"), np.full((ROWS - 2, COLUMNS - 2), np.inf)
    for reference, y, x in product(references, range(3), range(3)):
        distances = np.hypot(np.linalg.norm(padded[y : y + ROWS, x : x + COLUMNS] - reference, axis=2), 0.12)
        for row, column in np.ndindex(best.shape):
            best[row, column] = min(best[row, column], distances[row : row + 3, column : column + 3].mean())
    return best


def test_the_score_is_the_worst_window_beside_its_usual_distance(learned):
    branch, store, cells = learned
    new, good = cells[0].numpy(), cells[1:].numpy()
    usual = np.mean([nearest(image, np.delete(good, index, axis=0)) for index, image in enumerate(good)], axis=0)
    expected = (nearest(new, good) / np.maximum(usual, usual.mean())).max()
    assert raw(branch, store, cells[0]) == pytest.approx(expected, rel=0.01)


def test_a_learned_image_is_held_out_as_if_it_had_never_been_learned(learned):
    branch, store, cells = learned
    evidence = branch.evidence(store, {"cells": cells[1:2]}) | {"serial": torch.tensor([0])}
    others = store | {name: store[name][store["serials"] != 0] for name in ("rows", "serials")}
    assert branch.held_out(store, {}, evidence)["raw"].item() == pytest.approx(raw(branch, others, cells[1]), rel=0.01)


def test_known_patches_in_the_wrong_places_score_high(learned):
    branch, store, cells = learned
    grid = cells[0].view(ROWS, COLUMNS, WIDTH)
    label_turned = grid.clone()
    label_turned[1:4, 2:6] = grid[1:4, 2:6].flip(0, 1)
    for wrong in (label_turned, grid.flip(1)):
        assert raw(branch, store, wrong.flatten(0, 1)) > 3 * raw(branch, store, cells[0])
