"""Conversion of sRGB pixels to CIE Lab under D65, and the marble paper's colour histograms."""

from typing import Any

import numpy as np
from numba import njit

from linesvc.vision.simd import (
    LANE_COUNT,
    convert_from_bits,
    convert_to_bits,
    load,
    load_channels,
    select_if_greater,
    sqrt,
    store,
)
from linesvc.vision.validation import get_max_level, validate_image, validate_mask

LAB_FIXED_POINT_SCALE = 128  # integer steps per unit of L, a or b in `lab_planes`
COLOUR_BIN_COUNT = 64
SAMPLE_RUN_COUNT = 8192
SAMPLE_RUN_LENGTH_PX = 2  # covers both columns of a Bayer cell

_RUN_ROW_FRACTIONS = (np.arange(SAMPLE_RUN_COUNT) + 0.5) / SAMPLE_RUN_COUNT
_RUN_COLUMN_FRACTIONS = np.arange(SAMPLE_RUN_COUNT) * (5**0.5 - 1) / 2 % 1
_BGR_TO_XYZ = np.array(
    [[0.180423, 0.357580, 0.412453], [0.072169, 0.715160, 0.212671], [0.950227, 0.119193, 0.019334]]
)
_BGR_TO_RELATIVE_XYZ = (_BGR_TO_XYZ / _BGR_TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32)
# Approximates x ** 0.8 on [0.3, 1] to 2e-5. A lookup table would be exact, but half as fast.
_POWER_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(lambda x: x**0.8, 5, (0.3, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef
)


def lab_planes(image: np.ndarray) -> np.ndarray:
    """Return Lab times LAB_FIXED_POINT_SCALE as int16, 3 x H x W. A grey `image` gives only L: 1 x H x W."""
    image = validate_image(image)
    height, width = image.shape[:2]
    pixels = image.reshape(height * width, -1)
    if len(pixels) < LANE_COUNT:
        pixels = validate_image(np.resize(pixels, (LANE_COUNT, pixels.shape[1])))
    planes = _convert_to_lab(pixels, np.float32(1 / get_max_level(image)))
    return planes[:, : height * width].reshape(-1, height, width)


def sample_lab_colours(image: np.ndarray) -> np.ndarray:
    """Return the Lab colours, 3 x N float32, of pixel runs sampled uniformly. Grey gives a = b = 0.

    The runs' columns follow a golden-ratio sequence, which does not alias with stripes or grids.
    """
    image = validate_image(image)
    height, width = image.shape[:2]
    if height * width > SAMPLE_RUN_COUNT * SAMPLE_RUN_LENGTH_PX:
        rows, columns = (_RUN_ROW_FRACTIONS * height).astype(int), (_RUN_COLUMN_FRACTIONS * width).astype(int)
        indices = np.arange(SAMPLE_RUN_LENGTH_PX)[:, None] + (rows * width + columns)
        image = image.reshape(height * width, *image.shape[2:]).take(indices, axis=0, mode="clip")
    planes = lab_planes(image)
    colours = np.zeros((3, planes[0].size), np.float32)
    scale = np.float32(1 / LAB_FIXED_POINT_SCALE)
    np.multiply(planes.reshape(len(planes), -1), scale, out=colours[: len(planes)])
    return colours


def colour_counts(image: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return histograms, 2 x 3 x 64: (background, foreground) x (B, G, R). Grey fills all three channels."""
    image = validate_image(image)
    pixels = image.reshape(-1, 1 if image.ndim == 2 else 3)
    counts = _count_colours(pixels, validate_mask(foreground, image.shape).ravel(), 8 * image.itemsize - 6)
    return np.broadcast_to(counts.sum(axis=0), (2, 3, COLOUR_BIN_COUNT))


@njit(cache=True)
def _linearize_srgb(level: Any) -> Any:
    """Invert the sRGB transfer function, for `level` in [0, 1]."""
    base = level * (1 / 1.055) + 0.055 / 1.055
    x, c = sqrt(base), _POWER_COEFFICIENTS
    power = c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * c[5]))))
    return select_if_greater(level, 0.04045, base * base * power, level * (1 / 12.92))


@njit(cache=True)
def _apply_lab_nonlinearity(ratio: Any) -> Any:
    """Apply Lab's cube root: estimate `ratio ** (-1/3)` from the float's bits, then refine it twice."""
    inverse_root = convert_from_bits(0x54A2FA8C - convert_to_bits(ratio) * (1 / 3))
    error = 1 - (ratio * inverse_root) * (inverse_root * inverse_root)
    inverse_root += inverse_root * error * (1 / 3 + error * (2 / 9))
    estimate = ratio * (inverse_root * inverse_root)
    cube_root = estimate * (5 / 3 - 2 / 3 * inverse_root * estimate)
    return select_if_greater(ratio, 216 / 24389, cube_root, 841 / 108 * ratio + 4 / 29)


@njit(cache=True, nogil=True)
def _convert_to_lab(pixels: np.ndarray, level_scale: np.float32) -> np.ndarray:
    pixel_count, channel_count = pixels.shape
    planes, matrix = np.empty((channel_count, pixel_count), np.int16), _BGR_TO_RELATIVE_XYZ
    for start in range(0, pixel_count, LANE_COUNT):
        offset = min(start, pixel_count - LANE_COUNT)  # the last block overlaps the previous one
        if channel_count == 1:
            y = _apply_lab_nonlinearity(_linearize_srgb(load(pixels, offset) * level_scale))
        else:
            blue, green, red = load_channels(pixels, 3 * offset)
            blue = _linearize_srgb(blue * level_scale)
            green = _linearize_srgb(green * level_scale)
            red = _linearize_srgb(red * level_scale)
            x = _apply_lab_nonlinearity(matrix[0, 0] * blue + matrix[0, 1] * green + matrix[0, 2] * red)
            y = _apply_lab_nonlinearity(matrix[1, 0] * blue + matrix[1, 1] * green + matrix[1, 2] * red)
            z = _apply_lab_nonlinearity(matrix[2, 0] * blue + matrix[2, 1] * green + matrix[2, 2] * red)
            store(planes, pixel_count + offset, 500 * LAB_FIXED_POINT_SCALE * (x - y))
            store(planes, 2 * pixel_count + offset, 200 * LAB_FIXED_POINT_SCALE * (y - z))
        store(planes, offset, 116 * LAB_FIXED_POINT_SCALE * y - 16 * LAB_FIXED_POINT_SCALE)
    return planes


@njit(cache=True, nogil=True)
def _count_colours(pixels: np.ndarray, foreground: np.ndarray, bit_shift: int) -> np.ndarray:
    # Four interleaved histograms avoid store-to-load stalls on runs of equal pixels.
    counts = np.zeros((4, 2, pixels.shape[1], COLOUR_BIN_COUNT), np.int64)
    for index in range(foreground.size):
        histogram = counts[index & 3, foreground[index]]
        histogram[0, np.uint8(pixels[index, 0] >> bit_shift)] += 1
        if pixels.shape[1] == 3:
            histogram[1, np.uint8(pixels[index, 1] >> bit_shift)] += 1
            histogram[2, np.uint8(pixels[index, 2] >> bit_shift)] += 1
    return counts
