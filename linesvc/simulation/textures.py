"""Procedural marble texture with three layers: clouds, veins and grain."""

import cv2
import numpy as np


def generate_marble_texture(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the intensity of each layer as a uint8 array of shape (row_count, column_count, 3)."""

    def generate_noise(max_level: int, min_level: int, persistence: float) -> np.ndarray:
        return generate_fractal_noise(row_count, column_count, max_level, min_level, persistence, rng)

    clouds = generate_noise(7, 2, 0.65)
    veins = np.zeros((row_count, column_count), np.float32)
    for level, width, intensity in ((8, 3.0, 1.0), (7, 1.5, 0.8), (6, 0.9, 0.55)):
        # A vein follows the zero contour of a noise field. A second field modulates its opacity.
        field = generate_noise(level, 2, 0.52)
        gradient = cv2.magnitude(*(cv2.Sobel(field, -1, dx, 1 - dx, scale=1 / 8) for dx in (0, 1)))
        distance = np.abs(field) / (cv2.blur(gradient, (9, 9)) * width + 1e-6)
        opacity = np.clip(0.45 + 0.45 * generate_noise(level - 1, 4, 0.6), 0, 1)
        np.maximum(veins, intensity * opacity / (1 + distance * distance), out=veins)
    grain = generate_noise(2, 0, 0.8)
    grain += 2.5 * np.maximum(generate_noise(2, 1, 0.6) - 2.4, 0)  # speckles that are part of the design
    layers = (110 + 30 * clouds, 255 * veins, 90 + 20 * grain)
    return cv2.merge([np.clip(layer, 0, 255).astype(np.uint8) for layer in layers])


def generate_fractal_noise(
    row_count: int,
    column_count: int,
    max_level: int,
    min_level: int,
    persistence: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return noise of about unit variance, with feature sizes from 2**min_level to 2**max_level pixels."""
    field: np.ndarray = np.zeros((1, 1), np.float32)
    weights = persistence ** np.arange(max_level - min_level + 1)
    weights /= 0.6 * np.linalg.norm(weights)
    for level in range(max_level, -1, -1):
        shape = (row_count >> level) + 2, (column_count >> level) + 2
        field = (
            np.zeros(shape, np.float32) if level == max_level else cv2.pyrUp(field)[: shape[0], : shape[1]]
        )
        if level >= min_level:
            field += float(weights[max_level - level]) * rng.standard_normal(shape, np.float32)
    return field[:row_count, :column_count]
