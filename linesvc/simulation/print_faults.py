"""Renderers of faults in a print. Each modifies `layers` in place, and `strength` scales its contrast."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from linesvc.simulation.defects import BodyLayers, draw_broken_corner, draw_edge_chip

SUPERSAMPLING = 4  # of a drawn line, whose width would otherwise be rounded up


@dataclass
class PrintLayers(BodyLayers):
    reflectance: np.ndarray  # float32 BGR; 1 is the unprinted glaze


def draw_disc(
    layers: PrintLayers,
    rng: Generator,
    strength: float,
    *,
    diameter: float,
    contrast: float,
    edge_width: float = 1,
    is_one_colour: bool = False,
) -> None:
    coverage = _create_disc(layers, rng, diameter, edge_width)
    _darken_layers(layers, coverage, strength * contrast, int(rng.integers(3)) if is_one_colour else None)


def draw_faded_print(layers: PrintLayers, rng: Generator, strength: float) -> None:
    """Remove 70% of the ink from a disc of 80 px."""
    coverage = _create_disc(layers, rng, 80, 12)
    layers.reflectance **= 1 - min(1, 0.7 * strength) * coverage[..., None]
    layers.defect_mask[coverage > 0.5] = 255


def draw_curve(
    layers: PrintLayers, rng: Generator, strength: float, *, width: float, contrast: float, roughness: float
) -> None:
    """Draw a random walk of 60 to 120 px. `roughness` is the jitter of its direction, in radians."""
    step_count = rng.integers(12, 25)
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.1, step_count))
    angles += rng.normal(0, roughness, step_count)
    points = np.cumsum(5 * np.c_[np.cos(angles), np.sin(angles)], axis=0)
    points += _sample_centre(layers, rng) - points.mean(axis=0)
    canvas = np.zeros(np.multiply(layers.alpha.shape, SUPERSAMPLING), np.uint8)
    cv2.polylines(canvas, [np.round(SUPERSAMPLING * points).astype(np.int32)], False, 255, SUPERSAMPLING - 1)
    line = cv2.resize(canvas, layers.alpha.shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    line *= 5 * (step_count - 1) / max(line.sum(), 1)  # a mean width of 1 px
    if width > 1:
        line = width * cv2.GaussianBlur(line, (0, 0), width / 2.5)
    _darken_layers(layers, np.minimum(line, 1), strength * contrast)


def draw_nozzle_line(layers: PrintLayers, rng: Generator, strength: float) -> None:
    """Make one column 4% lighter or darker."""
    coverage = np.zeros(layers.alpha.shape, np.float32)
    coverage[:, int(_sample_centre(layers, rng)[0])] = 1
    _darken_layers(layers, coverage, strength * rng.choice((-0.04, 0.04)))


def draw_banding(layers: PrintLayers, rng: Generator, strength: float) -> None:
    """Modulate the rows by 2%, with a period of 16 to 64 px."""
    phase = 2 * np.pi * (np.arange(len(layers.alpha)) / rng.uniform(16, 64) + rng.random())
    layers.reflectance *= (1 + 0.02 * strength * np.sin(phase))[:, None, None]
    layers.defect_mask[:] = 255


PRINT_FAULT_RENDERERS: dict[str, Callable[[PrintLayers, Generator, float], None]] = {
    "stain": partial(draw_disc, diameter=30, contrast=0.06, edge_width=8),
    "ink_drop": partial(draw_disc, diameter=7, contrast=0.12),
    "colour_drop": partial(draw_disc, diameter=7, contrast=0.10, is_one_colour=True),
    "faded_print": draw_faded_print,
    "extra_print": partial(draw_curve, width=3, contrast=0.15, roughness=0.05),
    "crack": partial(draw_curve, width=1, contrast=0.18, roughness=0.3),
    "pinhole": partial(draw_disc, diameter=3, contrast=0.35),
    "nozzle_line": draw_nozzle_line,
    "banding": draw_banding,
    "chip": lambda layers, rng, strength: draw_edge_chip(layers, rng, None, strength),
    "corner": lambda layers, rng, strength: draw_broken_corner(layers, rng, None, strength),
}


def _sample_centre(layers: PrintLayers, rng: Generator) -> np.ndarray:
    return rng.uniform(0.1, 0.9, 2) * layers.alpha.shape[::-1]


def _create_disc(layers: PrintLayers, rng: Generator, diameter: float, edge_width: float) -> np.ndarray:
    x, y = _sample_centre(layers, rng)
    rows, columns = np.ogrid[: len(layers.alpha), : layers.alpha.shape[1]]
    return np.clip(
        (diameter / 2 - np.hypot(columns - x, rows - y)) / edge_width + 0.5, 0, 1, dtype=np.float32
    )


def _darken_layers(
    layers: PrintLayers, coverage: np.ndarray, contrast: float, channel: int | None = None
) -> None:
    channels = slice(None) if channel is None else slice(channel, channel + 1)
    layers.reflectance[..., channels] *= 1 - min(1, contrast) * coverage[..., None]
    layers.defect_mask[coverage > 0.3] = 255
