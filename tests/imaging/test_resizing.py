"""Resizing gives the bytes of the plain OpenCV calls that stored bundles were trained with."""

import cv2
import numpy as np
import pytest

from ncedge.imaging.preprocessing import resize


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
@pytest.mark.parametrize(
    ("shape", "steps"),
    [
        ((256, 304), [(152, 128), (152, 64)]),
        ((250, 151), [(151, 125), (151, 63)]),
        ((100, 400), [(200, 100), (100, 100)]),
        ((400, 1), [(1, 200), (1, 100)]),
    ],
)
def test_shortcuts_change_no_pixel(shape, steps, channels):
    frame = np.random.default_rng(0).integers(0, 256, (500, 500, *channels), np.uint8)
    pixels = expected = frame[3 : 3 + shape[0], 5 : 5 + shape[1]]
    for size in [*steps, (77, 62)]:
        expected = cv2.resize(expected, size, interpolation=cv2.INTER_LINEAR)
    assert np.array_equal(resize(pixels, (77, 62)), expected)
