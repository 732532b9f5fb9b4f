"""Putting settings through the checks with which training starts, so that what is saved can be trained."""

from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from ncedge.datasets.examples import read_example, read_marked
from ncedge.errors import UsageError
from ncedge.imaging.preprocessing import crop, to_input_image
from ncedge.settings.config import Config
from ncedge.settings.loading import PRESETS, load_config
from ncedge.training.survey import Survey

_PATCH = 14  # pixels, as in the default's encoder; reading the encoder's own would need a download


def try_settings(text: bytes, path: Path, ignored: np.ndarray, survey: Survey) -> None:
    """Raise what training would if the file at `path` held this text, and its mask these (H, W) bool pixels."""
    config = _config(text, path)
    geometry = survey.geometry(config, _PATCH)
    if (to_input_image(crop(ignored.astype(np.float32), geometry), geometry) > 0).all():
        raise UsageError(f"the ignored areas cover the whole {'region' if config.roi else 'image'}")
    if config.piece:
        read_marked("the piece", config.piece.image, config.piece.box, geometry)
    for concept in config.counting.concepts if config.counting else ():
        if concept.image and concept.box:
            read_example(concept.name, concept.image, concept.box, geometry)


def _config(text: bytes, path: Path) -> Config:
    """Over the default preset, or else over the first that the file was written for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    refusals = []
    with NamedTemporaryFile(dir=path.parent, prefix=".") as draft:  # beside the file, for its relative paths
        draft.write(text)
        draft.flush()
        for preset in dict.fromkeys(["default", *PRESETS]):
            try:
                return load_config(preset, Path(draft.name))
            except UsageError as error:
                refusals.append(str(error).replace(draft.name, str(path)))
    raise UsageError(refusals[0])
