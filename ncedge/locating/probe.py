"""Proof that a station's finder, on its own OpenCV and processor, sees what training's saw."""

import cv2
import numpy as np

from ncedge.errors import NcedgeError
from ncedge.formats.locator import Locator
from ncedge.locating.finder import Finder, template_picture
from ncedge.locating.poses import Pose, cut_out

_STEP, _TURN = 3, 25  # the probe's pixels for each of the template's, and degrees
_TOLERANCES = {"x": 0.5, "y": 0.5, "angle": 0.5, "scale": 0.005, "confidence": 0.02, "grey level": 1}


def probed(locator: Locator) -> tuple[float, ...]:
    """What the finder makes of a frame that shows its own template, enlarged, turned and off the centre."""
    finder = Finder(
        locator.model_copy(update={"step": _STEP, "diagonal": None, "seen": None, "several": False, "free": True})
    )
    side = 2 * _STEP * max(finder.size)
    to_frame = Pose(0.47 * side, 0.52 * side, _TURN, _STEP).matrix(finder.size)
    frame = cut_out(template_picture(locator), cv2.invertAffineTransform(to_frame), (side, side))
    (piece,) = (scene := finder.scene(frame)).pieces
    pose, picture = piece.pose, finder.cut(frame, scene, piece, finder.size)
    return pose.x, pose.y, 0 if finder.is_round else piece.angle, pose.scale, pose.confidence, float(picture.mean())


def prove_finder(locator: Locator) -> None:
    for (name, tolerance), error in zip(_TOLERANCES.items(), np.subtract(probed(locator), locator.probe), strict=True):
        if not abs(error) <= tolerance:
            raise NcedgeError(f"the part finder disagrees with training on its probe: {name} is off by {error:.2g}")
