"""A part's face, normalised for exposure, shading and quarter rotations."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from linesvc.vision.contour_fit import get_full_scale
from linesvc.vision.luma import LazyLuma, compute_median

CELL_SIZE = 8  # pixels per side of a cell, the resolution of features and score maps
CHROMA_STEP = 4  # pixels per side of a chroma sample
LOG_OFFSET = 0.06  # fraction of the median added before the logarithm, to bound the noise in black
MAX_DENSE_PIXEL_COUNT = 32_000_000  # a larger face's luma is a `LazyLuma`


@dataclass(frozen=True)
class Surface:
    luma: np.ndarray  # log(brightness / median) without shading; the sides are multiples of CELL_SIZE
    chroma: np.ndarray | None  # 2 x rows x columns: log(blue / green) and log(red / green)
    rotation_quarters: int  # anticlockwise, from the face
    shape: tuple[int, int]  # of the rotated face, before padding
    level: float  # the median brightness, as a fraction of full scale

    @classmethod
    def from_face(cls, face: np.ndarray, grey: np.ndarray) -> "Surface":
        quarters = find_canonical_rotation(grey)
        grey = _rotate_layer(grey, quarters)
        full_scale = get_full_scale(grey)
        step = max(1, round(grey.size**0.5 / 100))
        median = max(compute_median(grey[::step, ::step]), full_scale / 255)
        table = np.log(
            np.arange(full_scale + 1, dtype=np.float32) / np.float32(median) + np.float32(LOG_OFFSET)
        )
        lazy_luma = LazyLuma.from_pixels(_pad_to_cells(grey), table)
        luma = cast(np.ndarray, lazy_luma) if grey.size > MAX_DENSE_PIXEL_COUNT else lazy_luma[:]
        chroma = _compute_chroma(face, quarters, luma.shape, LOG_OFFSET * median) if face.ndim == 3 else None
        return cls(luma, chroma, quarters, grey.shape, median / full_scale)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Rows and columns of cells."""
        return self.luma.shape[0] // CELL_SIZE, self.luma.shape[1] // CELL_SIZE

    def align_layer(self, layer: np.ndarray) -> np.ndarray:
        """Rotate and pad an array of the face's size like `luma`."""
        return _pad_to_cells(_rotate_layer(layer, self.rotation_quarters))

    def resample_to_grid(self, values: np.ndarray) -> np.ndarray:
        """Convert a map that covers the face, at any resolution, to one value per cell."""
        rotated = np.rot90(values, self.rotation_quarters).astype(np.float32)
        return cv2.resize(rotated, self.grid_shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def map_to_face(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) points from `luma` coordinates to face coordinates."""
        rows, columns = self.shape
        x, y = points[..., 0] - -columns % CELL_SIZE // 2, points[..., 1] - -rows % CELL_SIZE // 2
        for _ in range(self.rotation_quarters):
            x, y, rows, columns = rows - 1 - y, x, columns, rows
        return np.stack([x, y], axis=-1)

    def map_from_face(self, points: np.ndarray) -> np.ndarray:
        origin, x_axis, y_axis = self.map_to_face(np.array([(0, 0), (1, 0), (0, 1)]))
        return (points - origin) @ np.array([x_axis - origin, y_axis - origin]).T


def find_canonical_rotation(grey: np.ndarray) -> int:
    """Return the quarter rotations that make the dominant texture vertical and the brighter half the top."""
    x_gradient = cv2.norm(grey[:, 2:], grey[:, :-2], cv2.NORM_L1) / grey[:, 2:].size
    y_gradient = cv2.norm(grey[2:], grey[:-2], cv2.NORM_L1) / grey[2:].size
    if x_gradient >= y_gradient:
        half = len(grey) // 2
        return 0 if cv2.sumElems(grey[:half])[0] >= cv2.sumElems(grey[-half:])[0] else 2
    half = grey.shape[1] // 2
    return 1 if cv2.sumElems(grey[:, -half:])[0] >= cv2.sumElems(grey[:, :half])[0] else 3


def _rotate_layer(layer: np.ndarray, quarters: int) -> np.ndarray:
    return cv2.rotate(layer, 3 - quarters) if quarters else layer


def _pad_to_cells(layer: np.ndarray) -> np.ndarray:
    rows, columns = (-side % CELL_SIZE for side in layer.shape)
    margins = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
    return cv2.copyMakeBorder(layer, *margins, cv2.BORDER_REFLECT) if rows or columns else layer


def _compute_chroma(
    face: np.ndarray, quarters: int, padded_shape: tuple[int, ...], log_offset: float
) -> np.ndarray:
    rows, columns = (side // CHROMA_STEP for side in padded_shape[:: -1 if quarters % 2 else 1])
    # Two 2x reductions. The first stretches the face by under a cell instead of padding it.
    half = cv2.resize(face, (2 * columns, 2 * rows))
    quarter = _rotate_layer(cv2.resize(half, (columns, rows), interpolation=cv2.INTER_AREA), quarters)
    blue, green, red = (np.log(plane + np.float32(log_offset)) for plane in cv2.split(quarter))
    return np.stack([blue - green, red - green])
