"""Synthetic calibration targets. Frames are 480 x 400 pixels unless a size is given."""

import cv2
import numpy as np


def generate_vignetting(width, height):
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.float32(1 - 0.3 * x**2 - 0.2 * y**2)


def render_chessboard(angle_degrees):
    """Return a frame with a chessboard of 30-pixel squares."""
    squares = np.uint8(30 + 190 * (np.indices((7, 9)).sum(axis=0) % 2))
    return _render_centred(squares.repeat(30, 0).repeat(30, 1), 220, angle_degrees)


def render_part(angle_degrees):
    """Return a frame with a part of 300 x 200 pixels on a dark belt."""
    return _render_centred(np.full((200, 300), 180, np.uint8), 25, angle_degrees)


def _render_centred(target, background_level, angle_degrees):
    transform = cv2.getRotationMatrix2D((target.shape[1] / 2, len(target) / 2), angle_degrees, 1)
    transform[:, 2] += 240 - target.shape[1] / 2, 200 - len(target) / 2
    return cv2.warpAffine(target, transform, (480, 400), borderValue=background_level)
