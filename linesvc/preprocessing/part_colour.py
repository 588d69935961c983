"""The mean CIELAB colour of a part."""

import cv2
import numpy as np

from linesvc.config.shade import Lab
from linesvc.preprocessing.part_image import PartImage, compute_lab_samples
from linesvc.vision.colour import LAB_FIXED_POINT_SCALE, lab_planes


def compute_mean_colour(part: PartImage) -> Lab:
    return round_colour(part.get_cached(compute_lab_samples).mean(axis=1))


def round_colour(colour: np.ndarray) -> Lab:
    lightness, a, b = (round(value, 2) + 0.0 for value in colour.tolist())  # adding 0 turns -0 into 0
    return lightness, a, b


def convert_to_bgr(colours: np.ndarray) -> np.ndarray:
    """Convert CIELAB colours, along the last axis, to unrounded 8-bit levels."""
    pixels = colours.astype(np.float32).reshape(1, -1, 3)
    return 255 * cv2.cvtColor(pixels, cv2.COLOR_Lab2BGR).reshape(colours.shape).astype(float)


def convert_to_lab(levels: np.ndarray) -> np.ndarray:
    """Invert `convert_to_bgr`. Levels saturate as they would in a camera."""
    pixels = np.rint(257 * levels.clip(0, 255)).astype(np.uint16).reshape(1, -1, 3)
    return lab_planes(pixels)[:, 0].T.reshape(levels.shape) / LAB_FIXED_POINT_SCALE
