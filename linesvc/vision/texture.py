"""Multi-scale texture features of a whole face, for grading: the strength of lines, spots and edges.

A stone's grade also depends on structures that cross its dominant orientation, so curvature is measured
parallel and perpendicular to the local orientation too. The features are invariant to flips and 90-degree
rotations.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numba import njit

from linesvc.vision.lbp import lbp_histogram
from linesvc.vision.simd import (
    LANE_COUNT,
    absolute,
    accumulate_max_and_sum,
    broadcast,
    load,
    sqrt,
    store,
    transpose_block,
)
from linesvc.vision.validation import convert_to_grey, get_max_level

RESPONSE_COUNT = 16  # equals LANE_COUNT, so that a cell's responses form one vector
BORDER_FRACTION = 0.02  # of the short side; excludes the bevel and any remaining background
LOG_OFFSET = 8  # grey levels added before the logarithm, to bound the noise of dark stone
RESPONSE_EPSILON = 3e-4  # a negligible response, in nepers
HISTOGRAM_EPSILON = 0.002  # a negligible fraction of the pixels
ORIENTATION_SIGMA_PX = 32  # at the first octave
# Quantile ranges over the cells. Most are near 1, because a few defective cells determine a grade.
QUANTILE_RANGES = np.array(
    [(0, 0.37), (0.35, 0.65), (0.74, 0.86), (0.91, 0.95), (0.974, 0.986), (0.9935, 0.9965)]
)


def texture_features(image: np.ndarray, octaves: int, shrink: int = 1) -> list[np.ndarray]:
    """Return log feature vectors: one for the unsmoothed image, one per octave, and one of LBP histograms.

    `octaves` is the number of pyramid levels. `image` is first downsampled by the integer factor `shrink`.
    """
    grey = _crop_and_downsample(convert_to_grey(image), shrink)
    log_image, groups = cv2.LUT(grey, _create_log_table(get_max_level(grey))), []
    for octave in range(octaves):
        cell_size = 16 if octave == 0 else 8 if octave < 3 else 4
        smoothed = _pad_to_block_size(cv2.GaussianBlur(log_image, (3, 3), 0))
        sigma = ORIENTATION_SIGMA_PX / 2**octave / cell_size
        orientation = cv2.GaussianBlur(_compute_orientation(smoothed, cell_size), (0, 0), sigma)
        if octave == 0:
            unsmoothed = _pad_to_block_size(log_image)
            groups.append(_summarize_cells(*_pool_responses(unsmoothed, orientation, cell_size)))
        groups.append(_summarize_cells(*_pool_responses(smoothed, orientation, cell_size)))
        log_image = cv2.pyrDown(log_image)
    histograms = (
        lbp_histogram(grey, 8, 1),
        lbp_histogram(grey, 16, 2),
        lbp_histogram(cv2.pyrDown(grey), 16, 2),
    )
    return [*groups, np.log(np.concatenate(histograms) + HISTOGRAM_EPSILON)]


def _crop_and_downsample(grey: np.ndarray, factor: int) -> np.ndarray:
    margin = int(BORDER_FRACTION * min(grey.shape))
    factor = min(factor, min(grey.shape) - 2 * margin)
    height, width = ((size - 2 * margin) // factor for size in grey.shape)
    grey = grey[margin : margin + height * factor, margin : margin + width * factor]
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


@cache
def _create_log_table(max_level: int) -> np.ndarray:
    return np.log(np.linspace(0, 255, max_level + 1) + LOG_OFFSET).astype(np.float32)


def _pad_to_block_size(image: np.ndarray) -> np.ndarray:
    """Pad `image`, if necessary, to hold one block of cells and a one-pixel border."""
    bottom, right = (max(LANE_COUNT + 2 - size, 0) for size in image.shape)
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REFLECT) if bottom or right else image


def _summarize_cells(maxima: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return log means over QUANTILE_RANGES of each response's maximum, local contrast and relative mean."""
    line_energy = means[0] + means[2]
    statistics = np.stack([maxima, maxima / cv2.GaussianBlur(line_energy, (0, 0), 1), means / line_energy])
    sorted_values = statistics.reshape(3 * RESPONSE_COUNT, -1)
    sorted_values.sort()
    ranks = (QUANTILE_RANGES * sorted_values.shape[1]).astype(int)
    return np.log([sorted_values[:, low : high + 1].mean(axis=1) for low, high in ranks]).ravel()


@njit(cache=True)
def _count_blocks(image: np.ndarray, cell_size: int) -> tuple[int, int]:
    """Return the number of cell rows, and of LANE_COUNT-column blocks per row, that cover the interior."""
    return -((2 - image.shape[0]) // cell_size), -((2 - image.shape[1]) // LANE_COUNT)


@njit(cache=True)
def _get_block_offset(image: np.ndarray, cell_size: int, row: int, block: int) -> int:
    """Return the flat offset of a block's first pixel, clamped so that the block lies in the interior."""
    height, width = image.shape
    top = min(1 + row * cell_size, height - 1 - cell_size)
    return top * width + min(1 + block * LANE_COUNT, width - 1 - LANE_COUNT)


@njit(cache=True, nogil=True)
def _compute_orientation(image: np.ndarray, cell_size: int) -> np.ndarray:
    """Return each cell's sum of (cos 2a, sin 2a) over the gradient angles a, unweighted by magnitude."""
    (row_count, block_count), stride = _count_blocks(image, cell_size), image.shape[1]
    cells_per_block = LANE_COUNT // cell_size
    orientation = np.zeros((row_count, block_count * cells_per_block, 2), np.float32)
    column_sums = np.empty((2, LANE_COUNT), np.float32)
    for row in range(row_count):
        for block in range(block_count):
            start, cos, sin = _get_block_offset(image, cell_size, row, block), broadcast(0), broadcast(0)
            for offset in range(start, start + cell_size * stride, stride):
                dx = load(image, offset + 1) - load(image, offset - 1)
                dy = load(image, offset + stride) - load(image, offset - stride)
                weight = 1 / (dx * dx + dy * dy + 4 * RESPONSE_EPSILON**2)
                cos, sin = cos + (dx * dx - dy * dy) * weight, sin + 2 * dx * dy * weight
            store(column_sums, 0, cos)
            store(column_sums, LANE_COUNT, sin)
            for cell in range(cells_per_block):
                for axis in range(2):
                    total = np.float32(0)
                    for lane in range(cell_size):
                        total += column_sums[axis, np.uint64(cell * cell_size + lane)]
                    orientation[row, block * cells_per_block + cell, axis] = total
    return orientation


@njit(cache=True, inline="always")
def _compute_responses(image: np.ndarray, offset: int, cos: Any, sin: Any) -> Any:
    """Return the responses of LANE_COUNT pixels. Curvature is positive at a local intensity minimum."""
    stride = image.shape[1]
    left, right = load(image, offset - 1), load(image, offset + 1)
    up, down = load(image, offset - stride), load(image, offset + stride)
    dx, dy = (right - left) * 0.5, (down - up) * 0.5
    # The Hessian, as its mean curvature and its two deviatoric components.
    mean = (left + right + up + down) * 0.5 - 2 * load(image, offset)
    axial = (left + right - up - down) * 0.5
    diagonal_sum = load(image, offset + stride + 1) + load(image, offset - stride - 1)
    diagonal = (diagonal_sum - load(image, offset + stride - 1) - load(image, offset - stride + 1)) * 0.25
    anisotropy = sqrt(axial * axial + diagonal * diagonal)
    aligned, oblique = axial * cos + diagonal * sin, absolute(axial * sin - diagonal * cos)
    perpendicular = min(aligned, 0)
    misaligned = sqrt(oblique * oblique + perpendicular * perpendicular) - max(aligned, 0)
    squared_gradient = dx * dx + dy * dy
    squared_parallel_gradient = max(squared_gradient - (dx * dx - dy * dy) * cos - 2 * dx * dy * sin, 0)
    return (
        mean + anisotropy, mean - anisotropy,  # dark line, dark spot
        anisotropy - mean, 0 - mean - anisotropy,  # light line, light spot
        mean + aligned, 0 - mean - aligned,  # dark and light lines parallel to the orientation
        mean - aligned, aligned - mean,  # perpendicular to it
        misaligned + mean, misaligned - mean,  # crossing it at any angle
        mean, 0 - mean, anisotropy, oblique, sqrt(squared_gradient), sqrt(squared_parallel_gradient),
    )  # fmt: skip


@njit(cache=True, nogil=True)
def _pool_responses(
    image: np.ndarray, orientation: np.ndarray, cell_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's maximum and mean of the rectified responses, as RESPONSE_COUNT x rows x columns."""
    (row_count, block_count), stride = _count_blocks(image, cell_size), image.shape[1]
    cells_per_block = LANE_COUNT // cell_size
    maxima = np.empty((RESPONSE_COUNT, row_count, block_count * cells_per_block), np.float32)
    means = np.empty_like(maxima)
    scratch = np.empty((4, RESPONSE_COUNT, LANE_COUNT), np.float32)
    block_maxima, block_sums, column_maxima, lane_buffer = scratch[0], scratch[1], scratch[2], scratch[3]
    column_sums = block_maxima  # reused once it has been transposed
    for row in range(row_count):
        for block in range(block_count):
            first_cell = block * cells_per_block
            for cell in range(cells_per_block):
                x, y = orientation[row, first_cell + cell, 0], orientation[row, first_cell + cell, 1]
                norm = np.sqrt(x * x + y * y) + np.float32(1e-9)
                for lane in range(cell * cell_size, (cell + 1) * cell_size):
                    lane_buffer[0, np.uint64(lane)], lane_buffer[1, np.uint64(lane)] = x / norm, y / norm
            start = _get_block_offset(image, cell_size, row, block)
            cos, sin = load(lane_buffer, 0), load(lane_buffer, LANE_COUNT)
            for index in range(RESPONSE_COUNT):
                store(block_maxima, index * LANE_COUNT, broadcast(0))
                store(block_sums, index * LANE_COUNT, broadcast(0))
            for offset in range(start, start + cell_size * stride, stride):
                accumulate_max_and_sum(block_maxima, block_sums, _compute_responses(image, offset, cos, sin))

            transpose_block(block_maxima, 0, column_maxima, 0, LANE_COUNT)
            transpose_block(block_sums, 0, column_sums, 0, LANE_COUNT)
            for cell in range(cells_per_block):
                maximum, total = broadcast(0), broadcast(0)
                for column in range(cell * cell_size, (cell + 1) * cell_size):
                    maximum = max(maximum, load(column_maxima, column * LANE_COUNT))
                    total = total + load(column_sums, column * LANE_COUNT)
                store(lane_buffer, 0, maximum + RESPONSE_EPSILON)
                store(lane_buffer, LANE_COUNT, total / cell_size**2 + RESPONSE_EPSILON / 3)
                for index in range(RESPONSE_COUNT):
                    maxima[index, row, first_cell + cell] = lane_buffer[0, index]
                    means[index, row, first_cell + cell] = lane_buffer[1, index]
    return maxima, means
