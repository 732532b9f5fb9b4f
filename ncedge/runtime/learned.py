"""Recognising the images that a bundle's model learned, which would flatter any figure or limit."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ncedge.errors import ImageError, name_some
from ncedge.imaging.decoding import read_image
from ncedge.imaging.fingerprints import fingerprint, is_copy
from ncedge.imaging.preprocessing import views_of
from ncedge.runtime.bundle import Bundle

log = logging.getLogger(__name__)


def learned_among(bundle: Bundle, paths: Sequence[Path], defective: bool = False) -> set[Path]:
    """Those that it learned as good, or as `defective`, under any name and in any file format. It names them."""
    found = set()
    for family in bundle.families:
        marks = family.fingerprints().get("defects" if defective else "good", np.empty(0))
        for path in paths if len(marks) else ():
            with suppress(ImageError):  # it is named when it is inspected
                views = views_of(read_image(path), family.info.geometry)
                if any(is_copy(fingerprint(view.frame, None if defective else view.window), marks) for view in views):
                    found.add(path)
    if found:
        log.warning("Left out %d images that the model learned: %s", len(found), name_some(sorted(found)))
    return found
