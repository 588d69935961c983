"""Estimation of the background (conveyor belt) colour from the border of a frame."""

import cv2
import numpy as np


def get_border_strips(image: np.ndarray) -> list[np.ndarray]:
    """Return the top row, bottom row, left column and right column, each of shape (length, channels)."""
    pixels = np.atleast_3d(image)
    return [pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]


def estimate_background_colour(pixels: np.ndarray) -> np.ndarray:
    """Return the per-channel median of `pixels`, an array of shape (..., channels).

    The median ignores a part that covers less than half of the pixels.
    """
    return np.median(pixels.reshape(-1, pixels.shape[-1]), axis=0)


def estimate_border_colour(image: np.ndarray) -> np.ndarray:
    """Return the background colour of a grey or BGR `image`, estimated from all four border strips."""
    return estimate_background_colour(np.concatenate(get_border_strips(image)))


def measure_border_level(thumbnail: np.ndarray) -> np.ndarray:
    """Return the per-channel level of the border's bright areas, proportional to the illumination."""
    ring = cv2.medianBlur(np.concatenate(get_border_strips(thumbnail))[None], 3)  # removes dust
    levels = ring.reshape(ring.shape[1], -1).astype(np.float32) + 1
    weights = np.square(np.square(levels))
    return np.einsum("ij,ij->j", weights, levels) / weights.sum(axis=0)
