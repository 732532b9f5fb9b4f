"""One picture of the images that training left out, with what is odd in each."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.decoding import read_image
from ncedge.imaging.overlays import overlay, with_banner
from ncedge.imaging.preprocessing import preprocess
from ncedge.training.model import TrainedModel
from ncedge.training.placing import likely_recipes

_MOST = 48  # images
_COLUMNS = 4
_SIDE = 400  # pixels


def contact_sheet(model: TrainedModel, paths: Sequence[Path]) -> np.ndarray:
    """A BGR picture of the first images, each with its heatmap, its score and its name."""
    known, states = [recipe.summary() for recipe in model.recipes], [recipe.state() for recipe in model.recipes]
    cells = []
    for path in paths[:_MOST]:
        index, pixels = likely_recipes(known, path)[0], read_image(path)
        geometry = model.recipes[index].geometry
        found = model.recipes[index].predict(preprocess(pixels, geometry)[None], states[index])
        anomaly = AnomalyMap(cv2.resize(found["map"][0], geometry.size), geometry, pixels.shape[:2])
        picture = overlay(pixels, anomaly, (), (), _SIDE)
        square = cv2.copyMakeBorder(picture, 0, _SIDE - len(picture), 0, _SIDE - picture.shape[1], cv2.BORDER_CONSTANT)
        cells.append(with_banner(square, "review", float(found["score"][0]), "/".join(path.parts[-2:])))
    columns = min(_COLUMNS, len(cells))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[start : start + columns]) for start in range(0, len(cells), columns)])
