"""The tile paper's first-order and co-occurrence statistics of grey levels. Logarithms are natural."""

import numpy as np
from numba import njit

from linesvc.vision.validation import convert_to_grey, get_max_level, validate_image

LEVEL_COUNT = 256
DIRECTIONS = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])  # (row, column) offsets: 0, 45, 90 and 135 degrees
_ROW_STRIDE = LEVEL_COUNT + 16  # a power of two would map the matrix rows to a few cache sets


def first_order_features(image: np.ndarray) -> np.ndarray:
    """Return the mean, the second, third and fourth central moments, and the entropy.

    A 16-bit `image` keeps all its levels, scaled to the range 0 to 255.
    """
    grey = convert_to_grey(image)
    max_level = get_max_level(grey)
    counts = _count_levels(grey.ravel(), max_level + 1)
    (nonzero_bins,) = counts.nonzero()
    probabilities, levels = counts[nonzero_bins] / grey.size, nonzero_bins * (255 / max_level)
    mean = probabilities @ levels
    moments = [probabilities @ (levels - mean) ** order for order in (2, 3, 4)]
    return np.array([mean, *moments, -probabilities @ np.log(probabilities)])


def cooccurrence_features(image: np.ndarray, distance: int = 1) -> np.ndarray:
    """Return 4 directions x 7 features of the symmetric 256 x 256 co-occurrence matrices.

    The features are energy, entropy, homogeneity, inertia, correlation, cluster shade and cluster prominence.
    Paired pixels are `distance` rows or columns apart, or both. A 16-bit `image` is reduced to its top 8
    bits. A constant image has correlation 1, and a direction with no pairs gives zeros.
    """
    if distance < 1:
        raise ValueError(f"distance must be at least 1, not {distance}")
    grey = convert_to_grey(image)
    if grey.dtype == np.uint16:
        grey = validate_image((grey >> 8).astype(np.uint8))
    return np.array([_compute_matrix_features(matrix) for matrix in _count_pairs(grey, distance)])


@njit(cache=True, nogil=True)
def _count_levels(levels: np.ndarray, bin_count: int) -> np.ndarray:
    counts = np.zeros((4, bin_count), np.uint32)  # interleaved, to avoid store-to-load stalls on equal pixels
    for index in range(levels.size):
        counts[index & 3, levels[index]] += 1
    return counts[0] + counts[1] + counts[2] + counts[3]


@njit(cache=True, nogil=True)
def _count_pairs(grey: np.ndarray, distance: int) -> np.ndarray:
    """Return the pair counts, indexed by [direction, first level, second level]."""
    height, width = grey.shape
    counts = np.zeros((LEVEL_COUNT, 4, _ROW_STRIDE), np.uint32)
    interior_width = max(width - 2 * distance, 0)
    for row in range(height):
        interior_count = interior_width if row + distance < height else 0
        if interior_count:  # fast path: pixels that have all four neighbours
            centre, right = grey[row, distance:], grey[row, 2 * distance :]
            below_left = grey[row + distance]
            below, below_right = below_left[distance:], below_left[2 * distance :]
            for x in range(interior_count):
                histograms = counts[centre[x]]
                level_0, level_45, level_90, level_135 = right[x], below_left[x], below[x], below_right[x]
                histograms[0, level_0] += 1
                histograms[1, level_45] += 1
                histograms[2, level_90] += 1
                histograms[3, level_135] += 1
        for border_index in range(width - interior_count):
            x = border_index if border_index < distance else border_index + interior_count
            for direction in range(4):
                y2, x2 = row + distance * DIRECTIONS[direction, 0], x + distance * DIRECTIONS[direction, 1]
                if y2 < height and 0 <= x2 < width:
                    counts[grey[row, x], direction, grey[y2, x2]] += 1
    return counts.transpose(1, 0, 2)


@njit(cache=True, nogil=True)
def _compute_matrix_features(matrix: np.ndarray) -> np.ndarray:
    """Compute energy and entropy from `matrix`, and the rest from its sum and difference histograms."""
    sum_counts, difference_counts = np.zeros(2 * LEVEL_COUNT), np.zeros(LEVEL_COUNT)
    square_sum = count_log_sum = 0.0
    for i in range(LEVEL_COUNT):
        for j in range(i + 1):
            count = float(matrix[i, j] + matrix[j, i])
            if count:
                symmetric_count = count if i == j else 2 * count  # includes the element (j, i)
                sum_counts[i + j] += symmetric_count
                difference_counts[i - j] += symmetric_count
                square_sum += symmetric_count * count
                count_log_sum += symmetric_count * np.log(count)
    pair_count, features = sum_counts.sum(), np.zeros(7)
    if not pair_count:
        return features
    mean = variance = 0.0
    for level in range(sum_counts.size):
        mean += level * sum_counts[level] / pair_count
    for level in range(sum_counts.size):
        term = (level - mean) ** 2 * sum_counts[level] / pair_count
        variance += term
        features[5] += term * (level - mean)
        features[6] += term * (level - mean) ** 2
    for difference in range(LEVEL_COUNT):
        features[2] += difference_counts[difference] / pair_count / (1 + difference * difference)
        features[3] += difference_counts[difference] / pair_count * difference * difference
    inertia = features[3]
    features[0], features[1] = square_sum / pair_count**2, np.log(pair_count) - count_log_sum / pair_count
    features[4] = (variance - inertia) / (variance + inertia) if inertia else 1.0
    return features
