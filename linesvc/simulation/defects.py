"""Renderers of simulated tile defects.

Each renderer modifies `layers` in place. `size` is in pixels; None selects a random size in a typical range.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

SUBPIXEL_BITS = 4  # the `shift` argument of OpenCV's drawing functions


@dataclass
class BodyLayers:
    """The uint8 layers that every generated tile has. Each has the tile's height and width."""

    alpha: np.ndarray  # 255 on the tile, 0 where material is missing
    defect_mask: np.ndarray  # 255 on the defect


@dataclass
class TileLayers(BodyLayers):
    inks: np.ndarray  # density of the three inks
    contamination: np.ndarray  # optical density that is added to every channel


DefectRenderer = Callable[[TileLayers, Generator, float | None, float], None]


def draw_dot(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Draw a black dot of diameter `size`."""
    size = size or rng.uniform(4, 14)
    mask = create_blob_mask(layers, _sample_position(layers, rng), size / 2, 0.06, rng)
    _add_contamination(layers, mask, 190 * strength)


def draw_crack(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Draw a thin, dark random walk of length `size`."""
    step_count = max(2, round((size or rng.uniform(0.15, 0.4) * min(layers.alpha.shape)) / 5))
    angles = (
        rng.uniform(0, 2 * np.pi)
        + np.cumsum(rng.normal(0, 0.1, step_count))
        + rng.normal(0, 0.35, step_count)
    )
    points = np.cumsum(5 * np.c_[np.cos(angles), np.sin(angles)], axis=0)
    points += _sample_position(layers, rng) - points.mean(axis=0)
    mask = np.zeros_like(layers.alpha)
    cv2.polylines(mask, [_to_fixed_point(points)], False, 255, 1, cv2.LINE_AA, SUBPIXEL_BITS)
    _add_contamination(layers, mask, 170 * strength)


def draw_stain(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Draw a blurred stain of diameter `size`. At `strength` 1 it darkens the print by about 15%."""
    size = size or rng.uniform(30, 60)
    mask = create_blob_mask(layers, _sample_position(layers, rng), size / 2, 0.2, rng)
    _add_contamination(layers, cv2.GaussianBlur(mask, (0, 0), size / 12), 16 * strength)


def draw_edge_chip(layers: BodyLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Remove a chip of length `size` from a random edge."""
    centre, axis = _sample_position(layers, rng), rng.integers(2)
    centre[axis] = rng.integers(2) * (layers.alpha.shape[1 - axis] - 1)
    _remove_material(layers, create_blob_mask(layers, centre, (size or rng.uniform(14, 36)) / 2, 0.2, rng))


def draw_broken_corner(layers: BodyLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Remove a random corner, to about `size` along each edge."""
    width, height = (size or rng.uniform(20, 60)) * rng.uniform(0.75, 1.25, 2)
    fracture = np.linspace((width, -1), (-1, height), 6) + rng.normal(0, 0.03 * width, (6, 2))
    polygon = np.vstack([(width, -2), fracture, (-2, height), (-2, -2)])
    mask = np.zeros_like(layers.alpha)
    cv2.fillPoly(mask, [_to_fixed_point(polygon)], 255, cv2.LINE_AA, SUBPIXEL_BITS)
    _remove_material(layers, mask[:: rng.choice((1, -1)), :: rng.choice((1, -1))])


def draw_nozzle_line(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Simulate blocked nozzles: omit one ink from a full-length line of width `size`."""
    start = int(_sample_position(layers, rng)[0])
    region = np.s_[:, start : start + round(size or rng.integers(1, 4))]
    _reduce_ink(layers, region, rng.integers(2), strength)


def draw_banding(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Modulate the ink density of the whole tile with period `size`."""
    phase = 2 * np.pi * (np.arange(len(layers.inks)) / (size or rng.uniform(16, 64)) + rng.random())
    gain = 1 + 0.12 * strength * np.tanh(2 * np.sin(phase, dtype=np.float32))
    layers.inks[:] = np.clip(layers.inks * gain[:, None, None], 0, 255)
    layers.defect_mask[:] = 255


def draw_missing_colour(layers: TileLayers, rng: Generator, size: float | None, strength: float) -> None:
    """Simulate a failed print head: omit one ink from a strip of width `size`."""
    column_count = layers.alpha.shape[1]
    width = min(column_count, round(size or rng.uniform(0.12, 0.35) * column_count))
    start = rng.integers(column_count - width + 1)
    _reduce_ink(layers, np.s_[:, start : start + width], rng.integers(3), strength)


# The keys are the defect labels, and the directory names of a generated dataset.
DEFECT_RENDERERS: dict[str, DefectRenderer] = {
    "dot": draw_dot,
    "crack": draw_crack,
    "stain": draw_stain,
    "chip": draw_edge_chip,
    "corner": draw_broken_corner,
    "nozzle_line": draw_nozzle_line,
    "banding": draw_banding,
    "missing_colour": draw_missing_colour,
}


def _sample_position(layers: BodyLayers, rng: Generator) -> np.ndarray:
    return rng.uniform(0.08, 0.92, 2) * layers.alpha.shape[::-1]


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.round(points * 2**SUBPIXEL_BITS).astype(np.int32)


def create_blob_mask(
    layers: BodyLayers, centre: np.ndarray, radius: float, radius_jitter: float, rng: Generator
) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    # Anti-aliasing dilates the polygon by about half a pixel.
    radii = max(radius - 0.6, 0.3) * (1 + radius_jitter * rng.uniform(-1, 1, len(angles)))
    polygon = centre + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    mask = np.zeros_like(layers.alpha)
    return cv2.fillPoly(mask, [_to_fixed_point(polygon)], 255, cv2.LINE_AA, SUBPIXEL_BITS)


def _add_contamination(layers: TileLayers, mask: np.ndarray, density: float) -> None:
    cv2.addWeighted(layers.contamination, 1, mask, density / 255, 0, layers.contamination)
    layers.defect_mask[mask > 127] = 255


def _remove_material(layers: BodyLayers, mask: np.ndarray) -> None:
    np.minimum(layers.alpha, 255 - mask, out=layers.alpha)
    layers.defect_mask[mask > 127] = 255


def _reduce_ink(
    layers: TileLayers, region: tuple[slice, slice], ink_index: int | np.integer, fraction: float
) -> None:
    layers.inks[region][..., ink_index] = layers.inks[region][..., ink_index] * max(0.0, 1 - fraction)
    layers.defect_mask[region] = 255
