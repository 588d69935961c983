"""Procedural print files: the BGR uint8 image of one face of a decor."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from linesvc.simulation.textures import generate_fractal_noise, generate_marble_texture
from linesvc.simulation.tiles import ABSORPTION_MATRIX, INK_MIXING_MATRIX, REFLECTANCE_LUT

GEOMETRIC_PERIOD_PX = 40


def generate_marble(height: int, width: int, rng: Generator) -> np.ndarray:
    inks = cv2.transform(generate_marble_texture(height, width, rng), INK_MIXING_MATRIX)
    return cv2.LUT(cv2.transform(inks, ABSORPTION_MATRIX), REFLECTANCE_LUT)


def generate_wood(height: int, width: int, rng: Generator) -> np.ndarray:
    """Growth rings and fibres along the longer side, so that little constrains the alignment along it."""
    length, breadth = max(height, width), min(height, width)

    def generate_streaks(stretch: int, max_level: int, min_level: int) -> np.ndarray:
        noise = generate_fractal_noise(length // stretch + 2, breadth, max_level, min_level, 0.6, rng)
        return cv2.resize(noise, (breadth, length), interpolation=cv2.INTER_CUBIC)

    phase = np.arange(breadth) / rng.uniform(14, 26) + 0.9 * generate_streaks(10, 6, 4)
    density = 0.55 + 0.3 * (phase % 1) ** 3 + 0.05 * generate_streaks(24, 2, 0)
    return _render_density(density if height >= width else density.T, (1.7, 1.1, 0.6))


def generate_cement(height: int, width: int, rng: Generator) -> np.ndarray:
    """Nearly plain: clouds of about 1.5%."""
    return _render_density(0.45 + 0.015 * generate_fractal_noise(height, width, 6, 1, 0.75, rng), (1, 1, 1))


def generate_geometric(height: int, width: int, rng: Generator) -> np.ndarray:
    """A periodic lattice with every symmetry of a square. It is the same for every `rng`."""
    return _render_density(_draw_lattice(height, width), (0.6, 1.0, 1.3))


def generate_worn_geometric(height: int, width: int, rng: Generator) -> np.ndarray:
    """The lattice of `generate_geometric`. Faces differ only by clouds of about 2%."""
    clouds = 0.02 * generate_fractal_noise(height, width, 5, 1, 0.8, rng)
    return _render_density(_draw_lattice(height, width) + clouds, (0.6, 1.0, 1.3))


DECORS: dict[str, Callable[[int, int, Generator], np.ndarray]] = {
    "marble": generate_marble,
    "wood": generate_wood,
    "cement": generate_cement,
    "geometric": generate_geometric,
    "worn_geometric": generate_worn_geometric,
}


def generate_print_files(
    decor: str, face_count: int, height: int, width: int, seed: int = 0
) -> list[np.ndarray]:
    return [DECORS[decor](height, width, np.random.default_rng([seed, face])) for face in range(face_count)]


def _draw_lattice(height: int, width: int) -> np.ndarray:
    y, x = (
        np.cos(2 * np.pi * (np.arange(side) - (side - 1) / 2) / GEOMETRIC_PERIOD_PX)
        for side in (height, width)
    )
    return 0.2 + 0.7 * np.clip(5 * (y[:, None] + x - 0.7), 0, 1)


def _render_density(density: np.ndarray, absorption: tuple[float, float, float]) -> np.ndarray:
    return np.clip(255 * np.exp(-density[..., None] * absorption), 0, 255).round().astype(np.uint8)
