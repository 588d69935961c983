"""The marble paper's structural features: shape statistics of the largest foreground regions."""

import cv2
import numpy as np
from numba import njit

from linesvc.vision.validation import validate_mask

MAX_REGION_COUNT = 10


def shape_features(foreground: np.ndarray) -> np.ndarray:
    """Return the means of area, eccentricity and elongatedness, then their variances; zeros if no region.

    Regions are 8-connected. Each is fitted with the ellipse of equal second moments, with pixels as unit
    squares, and the ten with the largest ellipses are used. Elongatedness is
    (major axis x (2 - extent))^2 / area, where extent is the area over that of the axis-aligned bounding box.
    """
    label_count, labels = cv2.connectedComponents(validate_mask(foreground, foreground.shape))
    if label_count == 1:
        return np.zeros(6)
    area, x, y, xx, yy, xy, left, right, top, bottom = _accumulate_moments(labels, label_count)[1:].T
    x, y = x / area, y / area
    xx, yy, xy = xx / area - x * x + 1 / 12, yy / area - y * y + 1 / 12, xy / area - x * y
    mean_variance, anisotropy = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    major_variance, minor_variance = mean_variance + anisotropy, mean_variance - anisotropy
    extent = area / ((right - left) * (bottom - top))
    eccentricity = np.sqrt(1 - minor_variance / major_variance)
    elongatedness = 16 * major_variance * (2 - extent) ** 2 / area
    largest_indices = np.argsort(-major_variance * minor_variance, kind="stable")[:MAX_REGION_COUNT]
    properties = np.c_[area, eccentricity, elongatedness][largest_indices]
    return np.r_[properties.mean(axis=0), properties.var(axis=0)]


@njit(cache=True, nogil=True)
def _accumulate_moments(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return each label's six raw moments and its bounding box, accumulated per run of equal labels."""
    height, width = labels.shape
    moments = np.zeros((label_count, 10))
    moments[:, 6], moments[:, 8] = width, height
    for y in range(height):
        row, start = labels[y], 0
        for end in range(1, width + 1):
            if end < width and row[end] == row[end - 1]:
                continue
            if row[start]:
                region, length, x = moments[row[start]], float(end - start), (start + end - 1) / 2
                region[0] += length
                region[1] += length * x
                region[2] += length * y
                region[3] += length * x * x + (length**3 - length) / 12
                region[4] += length * y * y
                region[5] += length * x * y
                region[6], region[7] = min(region[6], start), max(region[7], end)
                region[8], region[9] = min(region[8], y), y + 1
            start = end
    return moments
