"""Per-frame measurements of sharpness, brightness and local contrast, and their reference ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

GRID_COLUMNS, GRID_ROWS = 160, 120  # of the local contrast map
PATCH_SIZE = 32  # sharpness is measured on full-resolution patches
PATCH_POSITIONS = np.linspace(0.15, 0.85, 5)  # fractions of each image side
LEVEL_OFFSET = 0.03  # fraction of full scale added to every level, to stabilise ratios of dark levels
EDGE_CONTRAST = 0.25  # a cell with a higher mean contrast is on a part's edge
CONTRAST_SCALE = 128  # int8 steps per unit of log ratio
MIN_SPOT_CONTRAST = 0.02


class FrameQuality(NamedTuple):
    levels: np.ndarray  # sharpness, then the brightness of nine zones
    local_contrast: np.ndarray  # log ratio of each cell to its neighbourhood, as int8


@dataclass(frozen=True)
class QualityReference:
    lower_levels: np.ndarray  # the normal range of `FrameQuality.levels`
    upper_levels: np.ndarray
    local_contrast: np.ndarray  # mean minus half a standard deviation
    face_mask: np.ndarray  # the cells inside the part's face

    @classmethod
    def fit(cls, samples: list[FrameQuality]) -> "QualityReference":
        lower, upper = np.quantile([sample.levels for sample in samples], (0.1, 0.9), axis=0)
        # Widen the range of zones whose brightness varies strongly, because the sample underestimates it.
        margin = np.append(1, np.maximum(1, upper[1:] / lower[1:] / 1.1))
        contrast = np.array([sample.local_contrast for sample in samples]) / np.float32(CONTRAST_SCALE)
        is_edge = np.abs(contrast).mean(axis=0) > EDGE_CONTRAST
        edges = cv2.dilate(is_edge.view(np.uint8), np.ones((7, 7), np.uint8))
        labels = cv2.connectedComponents(1 - edges)[1]
        central_labels = labels[GRID_ROWS // 3 : -GRID_ROWS // 3, GRID_COLUMNS // 3 : -GRID_COLUMNS // 3]
        face_mask = np.isin(labels, central_labels) & (edges == 0)
        baseline = contrast.mean(axis=0) - contrast.std(axis=0) / 2
        return cls(lower / margin, upper * margin, baseline, np.pad(face_mask[3:-3, 3:-3], 3))

    def find_darkest_spot(self, contrast_maps: list[np.ndarray]) -> tuple[float, Sequence[int]]:
        """Return the largest brightness loss common to all `contrast_maps`, and its cell (column, row)."""
        mask, scale = self.face_mask.view(np.uint8), np.float32(CONTRAST_SCALE)
        darkening = self.local_contrast - reduce(np.maximum, contrast_maps) / scale
        _, max_darkening, _, cell = cv2.minMaxLoc(darkening, mask)
        if max_darkening > MIN_SPOT_CONTRAST:
            # Dust only darkens, whereas a shifted print darkens and brightens equally.
            brightening = reduce(np.minimum, contrast_maps) / scale - self.local_contrast
            if max_darkening > 2 * cv2.minMaxLoc(brightening, mask)[1]:
                return 1 - np.exp(-max_darkening), cell
        return 0.0, cell


def measure_frame_quality(image: np.ndarray) -> FrameQuality:
    grid = cv2.resize(cv2.resize(image, (2 * GRID_COLUMNS, 2 * GRID_ROWS)), (GRID_COLUMNS, GRID_ROWS))
    grey = cv2.cvtColor(grid, cv2.COLOR_BGR2GRAY) if grid.ndim == 3 else grid
    brightness = grey * np.float32(1 / np.iinfo(image.dtype).max) + np.float32(LEVEL_OFFSET)
    zones = cv2.resize(brightness[24:-24, 32:-32], (3, 3), interpolation=cv2.INTER_AREA)
    log_brightness = np.log(brightness)
    local_mean = cv2.blur(log_brightness, (21, 21))
    contrast = cv2.addWeighted(
        log_brightness, CONTRAST_SCALE, local_mean, -CONTRAST_SCALE, 0, dtype=cv2.CV_8S
    )
    return FrameQuality(np.append(compute_sharpness(image), zones), contrast)


def compute_sharpness(image: np.ndarray) -> float:
    """Return the noise-corrected contrast of detail about two pixels wide, relative to the mean level."""
    green = image[..., 1] if image.ndim == 3 else image
    if min(green.shape) < PATCH_SIZE:
        return 0.0
    windows = sliding_window_view(green, (PATCH_SIZE, PATCH_SIZE))
    rows, columns = ((PATCH_POSITIONS * side).astype(int) for side in windows.shape[:2])
    fine = windows[rows[:, None], columns].reshape(-1, PATCH_SIZE).astype(np.float32)
    coarse = cv2.resize(fine, (PATCH_SIZE // 2, len(fine) // 2))
    # 2 x 2 averaging leaves 0.25 of the noise energy. Subtracting 0.22 keeps plain parts stable.
    detail_energy = max(0, _compute_laplacian_energy(coarse) - 0.22 * _compute_laplacian_energy(fine))
    return float(np.sqrt(detail_energy) / (fine.mean() + LEVEL_OFFSET * np.iinfo(image.dtype).max))


def _compute_laplacian_energy(patches: np.ndarray) -> float:
    """Return the mean squared Laplacian over the interiors of vertically stacked square `patches`."""
    side = patches.shape[1]
    interior = cv2.Laplacian(patches, -1).reshape(-1, side, side)[:, 1:-1, 1:-1].ravel()
    return float(interior @ interior) / interior.size
