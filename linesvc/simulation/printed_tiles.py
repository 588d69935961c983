"""Generator of inkjet-printed tiles from any images as print files, with the variation of a real line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from linesvc.results import Pose
from linesvc.samples import GOOD_LABEL
from linesvc.simulation.print_faults import PRINT_FAULT_RENDERERS, PrintLayers
from linesvc.simulation.tiles import BELT_GREY_LEVEL, Tile

OFFSET_FAULT = "print_offset"
PRINT_FAULT_KINDS = (*PRINT_FAULT_RENDERERS, OFFSET_FAULT)
FAULTY_OFFSET_PX = 16
WARP_KNOT_SPACING_PX = 100


@dataclass(frozen=True)
class PrintedTile(Tile):
    print_coordinates: np.ndarray  # the (x, y) position in the print file of each pixel of the frame


@dataclass(frozen=True, eq=False)
class PrintedProduct:
    """These parameters and a tile number determine every pixel.

    At `variation` 1, good tiles vary by 2.5 px of print offset, 0.5 px of smooth warp, 2 degrees, 0.2% of
    size, 6% of ink density and 7% of light with vignetting. They have a blur of 0.55 to 0.8 px, 1% of glaze
    speckle, and 1.5 grey levels of sensor noise.
    """

    print_files: Sequence[np.ndarray]  # BGR uint8, one per face, all of the tile's size
    colour: bool = True
    on_belt: bool = True  # False: the frame shows only surface
    rotations: tuple[int, ...] = (0, 2)  # the possible clockwise quarter turns
    variation: float = 1.0
    white_level: float = 225  # of the unprinted glaze; over about 238 the brightest tiles saturate
    lens_distortion: float = 0.0  # the radial displacement of the frame's corners, in pixels
    belt_jitter: float = 0.0  # the standard deviation of a row's position, in pixels
    seed: int = 0

    def generate_tile(
        self, number: int, defect: str | None = None, *, strength: float = 1.0, face: int | None = None
    ) -> PrintedTile:
        """Generate tile `number`, with a `defect` from `PRINT_FAULT_KINDS`. By default the faces cycle."""
        rng, fault_rng = (np.random.default_rng([self.seed, stream, number]) for stream in (1, 2))
        face = number % len(self.print_files) if face is None else face
        offset = self._sample_uniform(rng, 2.5, 2)
        if defect == OFFSET_FAULT:
            angle = fault_rng.uniform(0, 2 * np.pi)
            offset = strength * FAULTY_OFFSET_PX * np.array([np.cos(angle), np.sin(angle)])
        reflectance, print_coordinates = self._print_face(self.print_files[face], offset, rng)
        alpha = np.full(reflectance.shape[:2], 255, np.uint8)
        layers = PrintLayers(alpha, alpha * (defect == OFFSET_FAULT), reflectance)
        if defect and defect != OFFSET_FAULT:
            PRINT_FAULT_RENDERERS[defect](layers, fault_rng, strength)

        quarter_turns = int(rng.choice(self.rotations))
        pose, coordinates = self._place_tile(alpha.shape, quarter_turns, rng)
        surface = reflectance if self.colour else cv2.cvtColor(reflectance, cv2.COLOR_BGR2GRAY)
        image = cv2.remap(surface, coordinates, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        opacity = cv2.remap(alpha.astype(np.float32) / 255, coordinates, None, cv2.INTER_LINEAR)
        belt = np.full_like(image, BELT_GREY_LEVEL / self.white_level)
        image = self._simulate_exposure(cv2.blendLinear(image, belt, opacity, 1 - opacity), rng)
        mask = cv2.remap(layers.defect_mask, coordinates, None, cv2.INTER_LINEAR) > 63
        print_coordinates = cv2.remap(print_coordinates, coordinates, None, cv2.INTER_LINEAR)
        label, belt_pose = defect or GOOD_LABEL, pose if self.on_belt else None
        return PrintedTile(image, label, mask, None, face, quarter_turns, belt_pose, print_coordinates)

    def write_dataset(self, directory: Path, good_count: int, defects: Sequence[str] = ()) -> Path:
        """Write `good_count` good tiles, then one tile for each item of `defects`. Return `directory`."""
        for number, defect in enumerate([*[None] * good_count, *defects]):
            tile = self.generate_tile(number, defect)
            tile.write_files(directory / tile.label, f"{number:05}")
        return directory

    def _sample_uniform(self, rng: Generator, limit: float, count: int) -> np.ndarray:
        return self.variation * limit * rng.uniform(-1, 1, count)

    def _print_face(
        self, print_file: np.ndarray, offset: np.ndarray, rng: Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the reflectance of the fired tile, and each pixel's position in the print file."""
        height, width = print_file.shape[:2]
        knot_shape = height // WARP_KNOT_SPACING_PX + 2, width // WARP_KNOT_SPACING_PX + 2, 2
        knots = (rng.normal(0, 0.5 * self.variation, knot_shape) - offset).astype(np.float32)
        positions = cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
        positions += _create_pixel_grid(height, width)
        ink_gains = 1 + self._sample_uniform(rng, 0.06, 1) + self._sample_uniform(rng, 0.01, 3)
        table = (np.maximum(np.arange(256), 1)[:, None, None] / 255) ** ink_gains
        reflectance = cv2.remap(
            cv2.LUT(print_file, table.astype(np.float32)),
            positions,
            None,
            cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT,
        )
        speckle = cv2.GaussianBlur(rng.standard_normal((height, width), np.float32), (0, 0), 0.7)
        speckle = 1 + np.float32(0.01 * self.variation / speckle.std()) * speckle
        return np.maximum(reflectance, 0) * speckle[..., None], positions

    def _place_tile(
        self, tile_shape: tuple[int, ...], quarter_turns: int, rng: Generator
    ) -> tuple[Pose, np.ndarray]:
        """Return the pose, and the tile coordinates of each pixel of the frame."""
        height, width = tile_shape[:: -1 if quarter_turns % 2 else 1]
        clearance = 4 + np.sin(np.radians(2 * self.variation)) / 2 * np.array([height, width])
        margins = clearance + 16 if self.on_belt else -clearance
        frame_width, frame_height = np.round((width, height) + 2 * margins).astype(int)
        (angle,), (growth,) = self._sample_uniform(rng, 2, 1), self._sample_uniform(rng, 0.002, 1)
        shift = rng.uniform(-1, 1, 2) * (8 if self.on_belt else 0)
        frame_centre = np.array([frame_width - 1, frame_height - 1]) / 2

        points = _create_pixel_grid(frame_height, frame_width) - frame_centre.astype(np.float32)
        if self.lens_distortion:
            gain = self.lens_distortion / np.linalg.norm(frame_centre) ** 3
            points *= 1 + gain * np.square(points).sum(axis=-1, keepdims=True)
        knots = rng.normal(0, self.belt_jitter, (frame_height // WARP_KNOT_SPACING_PX + 2, 1))
        points[..., 1] += cv2.resize(knots, (1, frame_height), interpolation=cv2.INTER_CUBIC)
        transform = cv2.getRotationMatrix2D((0, 0), angle + 90 * quarter_turns, 1 / (1 + growth))
        transform[:, 2] = (np.array(tile_shape[::-1]) - 1) / 2 - transform[:, :2] @ shift
        x, y = (frame_centre + shift).tolist()
        pose = Pose(x=x, y=y, width=width * (1 + growth), height=height * (1 + growth), angle=angle)
        return pose, cv2.transform(points, transform)

    def _simulate_exposure(self, reflectance: np.ndarray, rng: Generator) -> np.ndarray:
        (gain,), (x_slope, y_slope) = self._sample_uniform(rng, 0.07, 1), self._sample_uniform(rng, 0.03, 2)
        vignetting = self.variation * rng.uniform(0.1, 0.2)
        y, x = np.ix_(*(np.linspace(-0.5, 0.5, side, dtype=np.float32) for side in reflectance.shape[:2]))
        light = (
            self.white_level
            * (1 + gain)
            * ((1 + x * (x_slope - vignetting * x)) + y * (y_slope - vignetting * y))
        )
        image = cv2.GaussianBlur(reflectance, (0, 0), 0.55 + 0.25 * self.variation * rng.random())
        image *= light.astype(np.float32).reshape(image.shape[:2] + (1,) * self.colour)
        noise = 1.5 * self.variation * rng.standard_normal(image.shape, np.float32)
        return np.clip(image + noise + 0.5, 0, 255).astype(np.uint8)


def _create_pixel_grid(height: int, width: int) -> np.ndarray:
    return cv2.merge(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))
