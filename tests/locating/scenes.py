"""Frames that hold drawn pieces at known poses."""

import cv2
import numpy as np

SIDE = 100  # pixels of a drawn piece's square


def key(level=190):
    """A BGRA piece with no symmetry."""
    piece = np.zeros((SIDE, SIDE, 4), np.uint8)
    cv2.circle(piece, (27, 50), 23, (level * 0.6, level * 0.9, level, 255), -1)
    cv2.rectangle(piece, (40, 41), (96, 59), (level * 0.6, level * 0.9, level, 255), -1)
    cv2.rectangle(piece, (74, 59), (90, 72), (level * 0.6, level * 0.9, level, 255), -1)
    cv2.circle(piece, (22, 50), 7, (level / 4,) * 3 + (255,), -1)
    return piece


def washer():
    piece = np.zeros((SIDE, SIDE, 4), np.uint8)
    cv2.circle(piece, (50, 50), 36, (170, 170, 170, 255), -1)
    return cv2.circle(piece, (50, 50), 15, (0, 0, 0, 0), -1)


def nut():
    corners = 50 + 40 * np.array([(np.cos(turn), np.sin(turn)) for turn in np.arange(6) * np.pi / 3])
    piece = cv2.fillPoly(np.zeros((SIDE, SIDE, 4), np.uint8), [np.rint(corners).astype(np.int32)], (170, 175, 180, 255))
    return cv2.circle(piece, (50, 50), 15, (0, 0, 0, 0), -1)


def frame_of(piece, poses, rng, size=(320, 240), ground=50):
    """Each pose is the x and y of the square's centre, degrees counter-clockwise, and perhaps a scale."""
    pixels = np.full((*size[::-1], 3), ground, np.float32)
    for x, y, angle, *scale in poses:
        matrix = cv2.getRotationMatrix2D((SIDE / 2 - 0.5,) * 2, angle, *(scale or [1]))
        matrix[:, 2] += x - SIDE / 2, y - SIDE / 2
        laid = cv2.warpAffine(piece.astype(np.float32), matrix, size)
        pixels = pixels * (1 - laid[..., 3:] / 255) + laid[..., :3]
    return (cv2.GaussianBlur(pixels, (3, 3), 0) + rng.normal(0, 2.5, pixels.shape)).clip(0, 255).astype(np.uint8)


def anywhere(rng):
    return rng.uniform(90, 230), rng.uniform(80, 160), rng.uniform(-180, 180)


def on_a_tray(rng, columns=3, rows=2):
    return [
        (70 + 120 * column + rng.uniform(-6, 6), 70 + 120 * row + rng.uniform(-6, 6), rng.uniform(-180, 180))
        for row in range(rows)
        for column in range(columns)
    ]
