"""Filters of a residual, in standard deviations of good tiles: blobs at several scales, lines and stripes."""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from linesvc.models.print_template.photometry import TemplateResidual
from linesvc.models.print_template.planes import CHROMA_STEP, LUMA_STEP, build_pyramid

LUMA_BAND_COUNT, CHROMA_BAND_COUNT = 5, 3
WEIGHT_SCALE = 8  # uint16 units of a band's inverse standard deviation
LINE_RADIUS, LINE_DIRECTION_COUNT = 3, 8  # the radius is in samples of the second luma band
STRIP_SIZE = 16  # samples along a stripe that share one shift
MAX_POOLED_Z = 4.0  # of one sample in a line or a stripe, so that a strong spot is neither
MISMATCH_LAG = 3  # samples, at which the noise of a band is independent
WIDE_BAND = 2  # the luma band of wide stripes


class FilterSupport(Enum):
    LOCAL = auto()
    COLUMN = auto()  # of the print
    ROW = auto()


class FilterResponse(NamedTuple):
    name: str
    values: np.ndarray  # signed; a single row for COLUMN, and a single column for ROW
    step: int  # pixels between samples
    is_chroma: bool = False
    extent: FilterSupport = FilterSupport.LOCAL


def get_band_layout(plane_count: int) -> list[tuple[int, int]]:
    """Return the plane index and the pyramid level of each band."""
    counts = [LUMA_BAND_COUNT, CHROMA_BAND_COUNT, CHROMA_BAND_COUNT][:plane_count]
    return [(index, level) for index, count in enumerate(counts) for level in range(count)]


def compute_bands(residual: TemplateResidual) -> list[np.ndarray]:
    """Return each level of each plane minus its surround, in the order of `get_band_layout`."""
    bands = []
    for index, (plane, mask) in enumerate(zip(residual.planes, residual.masks, strict=True)):
        count = CHROMA_BAND_COUNT if index else LUMA_BAND_COUNT
        levels = build_pyramid(plane, count + 1)
        if index < 2:  # the chroma planes share their mask
            masks = build_pyramid(mask, count + 2)
        for level in range(count):
            # The surround is clipped, so that a strong defect has no halo of the opposite sign.
            source = levels[level + 1]
            limit = 5 * _estimate_median_magnitude(source)
            surround = cv2.pyrDown(np.clip(source, -limit, limit)) / np.maximum(masks[level + 2], 1)
            band = cv2.resize(surround, levels[level].shape[::-1])
            _subtract_surround(levels[level], masks[level], band)
            bands.append(band)
    return bands


def standardize_bands(bands: list[np.ndarray], weights: list[np.ndarray]) -> list[np.ndarray]:
    return [
        cv2.multiply(band, weight, scale=1 / WEIGHT_SCALE, dtype=cv2.CV_32F)
        for band, weight in zip(bands, weights, strict=True)
    ]


def compute_responses(bands: list[np.ndarray], max_slope: float) -> list[FilterResponse]:
    """`bands` are standardised. A stripe may deviate from the axes of the print by `max_slope`."""
    luma, chroma = bands[:LUMA_BAND_COUNT], bands[LUMA_BAND_COUNT:]
    responses = [
        FilterResponse(f"luma_{LUMA_STEP << i}", band, LUMA_STEP << i) for i, band in enumerate(luma)
    ]
    padded = np.pad(np.clip(luma[1], -MAX_POOLED_Z, MAX_POOLED_Z), LINE_RADIUS)
    responses.append(FilterResponse("line", _pool_lines(padded, _get_line_offsets()), 2 * LUMA_STEP))
    stripe_sources = [("fine", luma[:1], LUMA_STEP), ("wide", [luma[WIDE_BAND]], LUMA_STEP << WIDE_BAND)]
    if chroma:
        for level in range(CHROMA_BAND_COUNT):
            blue, red = (np.abs(band) for band in chroma[level::CHROMA_BAND_COUNT])
            step = CHROMA_STEP << level
            responses.append(FilterResponse(f"chroma_{step}", cv2.max(blue, red, blue), step, True))
        stripe_sources.append(("chroma", chroma[::CHROMA_BAND_COUNT], CHROMA_STEP))
    for name, sources, step in stripe_sources:
        strips = [_sum_strips(source) for source in sources]
        for axis, extent in enumerate((FilterSupport.COLUMN, FilterSupport.ROW)):
            profile = np.max([_project_strips(pair[axis], max_slope) for pair in strips], axis=0)
            values = profile[:, None] if axis else profile[None]
            responses.append(
                FilterResponse(f"{name}_{extent.name.lower()}", values, step, name == "chroma", extent)
            )
    return responses


def measure_mismatch(bands: list[np.ndarray]) -> float:
    """Return the standard deviation of the standardised wide band: at most about 1 for the right face.

    It is measured on differences along the axis that gives less, so that banding does not count, and it is
    the lower quartile of 4 x 4 blocks, so that a large defect does not.
    """
    band, lag, quartiles = bands[WIDE_BAND], MISMATCH_LAG, []
    for difference in (band[lag:] - band[:-lag], band[:, lag:] - band[:, :-lag]):
        layers = np.abs(difference), (difference != 0).astype(np.float32)
        means, fractions = cv2.resize(cv2.merge(layers), (4, 4), interpolation=cv2.INTER_AREA).T
        blocks = np.sort(means[fractions > 0.5] / fractions[fractions > 0.5])
        quartiles.append(float(blocks[len(blocks) // 4]) if len(blocks) else 0.0)
    return min(quartiles) * np.pi**0.5 / 2


def _estimate_median_magnitude(plane: np.ndarray) -> float:
    """Zeros, which lie outside the mask, are ignored."""
    values = plane.ravel()[:: plane.size // 1000 * 2 + 1]
    magnitudes = np.abs(values[values != 0])
    return (
        float(np.partition(magnitudes, len(magnitudes) // 2)[len(magnitudes) // 2])
        if len(magnitudes)
        else 0.0
    )


@cache
def _get_line_offsets() -> np.ndarray:
    """Return the row and column in a padded array of each tap of each direction."""
    angles = np.pi * np.arange(LINE_DIRECTION_COUNT) / LINE_DIRECTION_COUNT
    directions = np.c_[np.sin(angles), np.cos(angles)]
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    taps = np.arange(-LINE_RADIUS, LINE_RADIUS + 1)[:, None]
    return np.round(directions[:, None] * taps).astype(np.int64) + LINE_RADIUS


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _subtract_surround(level: np.ndarray, mask: np.ndarray, surround: np.ndarray) -> None:
    """Replace `surround` with the band."""
    values, weights, output = level.ravel(), mask.ravel(), surround.ravel()
    for i in range(len(values)):
        output[i] = values[i] - np.float32(weights[i]) * output[i]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _pool_lines(padded: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the largest magnitude of the sums along each direction, scaled to about unit variance."""
    height, width = padded.shape[0] - 2 * LINE_RADIUS, padded.shape[1] - 2 * LINE_RADIUS
    output, scale = np.zeros((height, width), np.float32), np.float32((3 * LINE_RADIUS + 1.5) ** -0.5)
    pixels, totals = padded.ravel(), np.empty(width, np.float32)
    starts = (offsets[:, :, 0] * padded.shape[1] + offsets[:, :, 1]).astype(np.uint64)
    for y in range(height):
        target, row_start = output[y], np.uint64(y * padded.shape[1])
        for direction in range(len(offsets)):
            totals[:] = 0
            for tap in range(2 * LINE_RADIUS + 1):
                start = row_start + starts[direction, tap]
                for x in range(width):
                    totals[x] += pixels[start + np.uint64(x)]
            for x in range(width):
                target[x] = max(target[x], scale * abs(totals[x]))
    return output


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sum_strips(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the clipped sums over strips of rows, by column, and over strips of columns, by row."""
    height, width = band.shape
    row_strip_count, column_strip_count = -(-height // STRIP_SIZE), -(-width // STRIP_SIZE)
    by_column = np.zeros((row_strip_count, width), np.float32)
    by_row = np.zeros((column_strip_count, height), np.float32)
    clipped, limit = np.zeros(column_strip_count * STRIP_SIZE, np.float32), np.float32(MAX_POOLED_Z)
    for y in range(height):
        row, sums = band[y], by_column[y // STRIP_SIZE]
        for x in range(width):
            clipped[x] = min(max(row[x], -limit), limit)
            sums[x] += clipped[x]
        for strip in range(column_strip_count):
            total = np.float32(0)
            for x in range(STRIP_SIZE):
                total += clipped[strip * STRIP_SIZE + x]
            by_row[strip, y] = total
    return by_column, by_row


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _project_strips(strips: np.ndarray, max_slope: float) -> np.ndarray:
    """Return the largest magnitude of the sums along the straight lines through each middle position."""
    strip_count, width = strips.shape
    max_shift = int(max_slope * strip_count * STRIP_SIZE / 2 + 0.5)
    output, totals = np.zeros(width, np.float32), np.empty(width, np.float32)
    scale = np.float32((1.5 * strip_count * STRIP_SIZE) ** -0.5)
    for end_shift in range(-max_shift, max_shift + 1):
        totals[:] = 0
        for strip in range(strip_count):
            shift = round(end_shift * (2 * (strip + 0.5) / strip_count - 1))
            source, target = strips[strip, max(shift, 0) :], totals[max(-shift, 0) :]
            for x in range(width - abs(shift)):
                target[x] += source[x]
        for x in range(width):
            output[x] = max(output[x], scale * abs(totals[x]))
    return output
