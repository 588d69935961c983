"""Foreground segmentation by Otsu's threshold (1975).

The foreground is the class with fewer pixels, so that both light and dark veins are found. In a tie it is the
dark class. A constant region has no foreground.
"""

import numpy as np
from numba import njit

from linesvc.vision.validation import convert_to_grey

PATCH_SIZE_PX = 25
MAX_PATCH_BIN_COUNT = 1024  # exceeds a patch's pixel count


def global_otsu(image: np.ndarray) -> np.ndarray:
    """Return the H x W bool foreground mask from one threshold, at the full bit depth of `image`."""
    grey = convert_to_grey(image)
    return _threshold_patches(grey, max(grey.shape), 65536)


def local_otsu(image: np.ndarray) -> np.ndarray:
    """Return the H x W bool foreground mask from one threshold per 25 x 25 patch.

    Patches at the right and bottom may be smaller. A 16-bit patch that spans more than 1024 levels is binned
    by a power of two, into at most 1024 bins.
    """
    return _threshold_patches(convert_to_grey(image), PATCH_SIZE_PX, MAX_PATCH_BIN_COUNT)


@njit(cache=True)
def _find_threshold(counts: np.ndarray) -> tuple[int, bool]:
    """Return the last bin of the dark class, and whether that class is the foreground."""
    pixel_count, level_sum = 0, 0
    for level in range(counts.size):
        pixel_count += counts[level]
        level_sum += level * counts[level]
    best_level, best_dark_count, best_numerator, best_denominator = counts.size - 1, pixel_count, 0.0, 1.0
    dark_count, dark_sum = 0, 0
    for level in range(counts.size - 1):
        dark_count += counts[level]
        dark_sum += level * counts[level]
        # The between-class variance as a fraction, compared without a division.
        numerator = (float(level_sum) * dark_count - float(dark_sum) * pixel_count) ** 2
        denominator = float(dark_count * (pixel_count - dark_count))
        if numerator * best_denominator > best_numerator * denominator:
            best_level, best_dark_count = level, dark_count
            best_numerator, best_denominator = numerator, denominator
    return best_level, 2 * best_dark_count <= pixel_count


@njit(cache=True, nogil=True)
def _threshold_patches(grey: np.ndarray, patch_size: int, max_bin_count: int) -> np.ndarray:
    height, width = grey.shape
    foreground = np.empty((height, width), np.bool_)
    counts = np.zeros((2, max_bin_count), np.int32)  # even and odd rows, to reduce store-to-load stalls
    thresholds, is_dark_foreground = np.empty(width, grey.dtype), np.empty(width, np.bool_)
    for top in range(0, height, patch_size):
        strip = grey[top : top + patch_size]
        minima, maxima = strip[0].copy(), strip[0].copy()
        for row in range(len(strip)):
            for x in range(width):
                minima[x], maxima[x] = min(minima[x], strip[row, x]), max(maxima[x], strip[row, x])

        for left in range(0, width, patch_size):
            right = min(left + patch_size, width)
            min_level, max_level = np.int64(minima[left:right].min()), np.int64(maxima[left:right].max())
            bit_shift = 0
            while (max_level - min_level) >> bit_shift >= max_bin_count:
                bit_shift += 1
            for row in range(0, len(strip) - 1, 2):
                for x in range(np.uint64(left), np.uint64(right)):
                    counts[0, np.uint64((strip[row, x] - min_level) >> bit_shift)] += 1
                    counts[1, np.uint64((strip[row + 1, x] - min_level) >> bit_shift)] += 1
            if len(strip) % 2:
                for x in range(left, right):
                    counts[0, (strip[-1, x] - min_level) >> bit_shift] += 1
            bin_count = ((max_level - min_level) >> bit_shift) + 1
            for level in range(bin_count):
                counts[0, level] += counts[1, level]
            last_dark_bin, is_dark_foreground[left:right] = _find_threshold(counts[0, :bin_count])
            thresholds[left:right] = min(min_level + ((last_dark_bin + 1) << bit_shift) - 1, max_level)
            counts[:, :bin_count] = 0

        for row in range(len(strip)):
            output_row = foreground[top + row]
            for x in range(width):
                output_row[x] = (strip[row, x] <= thresholds[x]) == is_dark_foreground[x]
    return foreground
