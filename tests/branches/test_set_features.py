"""Set features, against scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.covariance import ShrunkCovariance

from ncedge.branches.set_features import SetFeatures
from ncedge.models.tensors import take
from ncedge.settings.branches import SetSettings
from tests.tensors import numbered, placed, randn


@pytest.mark.parametrize("images", [6, 40])  # fewer and more than the 15 dimensions
def test_set_score_is_the_whitened_distance_between_projection_histograms(images):
    config = SetSettings(kind="set", encoder="e", projections=3, rows=64)
    branch, elements = SetFeatures(config, placed()), randn(0, images + 1, 200, 8)
    store = branch.learn({}, numbered({"elements": elements[:-1]}))

    def histogram(frame):
        return [
            np.mean([float(element @ direction) <= threshold for element in frame])
            for level in store["thresholds"]
            for direction, threshold in zip(store["directions"].float().T, level, strict=True)
        ]

    *good, query = map(histogram, elements)
    precision = ShrunkCovariance(shrinkage=0.1).fit(good).precision_
    found = branch({"elements": elements[-1:]}, take(branch.state(store, {}), None))
    assert found["raw"].item() == pytest.approx(cdist([query], good, "mahalanobis", VI=precision).min(), rel=1e-3)
