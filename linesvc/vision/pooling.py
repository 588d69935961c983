"""Pooling operations on maps with one value per cell."""

from functools import lru_cache

import cv2
import numpy as np

from linesvc.vision.elementwise import compile_kernel
from linesvc.vision.simd import LANE_COUNT, broadcast, load, store

ALL_ANGLES_DEG = tuple(22.5 * step for step in range(8))
LINE_RADIUS_CELLS = 4


def clip_to_top_k_mean(values: np.ndarray, k: int = 4) -> np.ndarray:
    """Clip `values` at the mean of the `k` highest, since one cell is too noisy to score a part."""
    return np.minimum(values, np.partition(values, -min(k, values.size), axis=None)[-k:].mean())


def pool_along_lines(
    values: np.ndarray, angles_deg: tuple[float, ...] = ALL_ANGLES_DEG, radius: int = LINE_RADIUS_CELLS
) -> np.ndarray:
    """Return the highest mean along a line through each cell. Angles are measured from the horizontal."""
    margin = radius + LANE_COUNT  # whole vectors are read past the last column
    padded = cv2.copyMakeBorder(
        np.asarray(values, np.float32), radius, radius, radius, margin, cv2.BORDER_REFLECT_101
    )
    offsets = _compute_line_offsets(angles_deg, radius, padded.shape[1])
    return _pool_lines(padded, offsets, *values.shape)[:, : values.shape[1]]


@lru_cache(256)
def _compute_line_offsets(angles_deg: tuple[float, ...], radius: int, stride: int) -> np.ndarray:
    """Return lines x cells: flat offsets from the top left corner of a cell's neighbourhood."""
    directions = np.stack([np.sin(np.radians(angles_deg)), np.cos(np.radians(angles_deg))])
    steps = directions / np.abs(directions).max(axis=0)
    rows, columns = np.multiply.outer(steps, np.arange(-radius, radius + 1)).round().astype(int) + radius
    return rows * stride + columns


@compile_kernel
def _pool_lines(padded: np.ndarray, offsets: np.ndarray, rows: int, columns: int) -> np.ndarray:
    out = np.empty((rows, columns + LANE_COUNT), np.float32)
    for y in range(rows):
        for x in range(0, columns, LANE_COUNT):
            start, highest = y * padded.shape[1] + x, broadcast(-1e30)
            for line in range(offsets.shape[0]):
                total = broadcast(0)
                for cell in range(offsets.shape[1]):
                    total += load(padded, start + offsets[line, cell])
                highest = max(highest, total)
            store(out, y * out.shape[1] + x, highest * (1 / offsets.shape[1]))
    return out
