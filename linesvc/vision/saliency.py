"""Frequency-tuned saliency (Achanta et al., 2009), in the marble paper's form."""

import numpy as np
from numba import njit

from linesvc.vision.colour import LAB_FIXED_POINT_SCALE, lab_planes

SUM_CHUNK_SIZE = 32768  # this many 16-bit values sum within int32, which vectorises twice as wide as int64


def saliency(image: np.ndarray) -> np.ndarray:
    """Return |L - mean L| + |a - mean a| + |b - mean b| for a grey or BGR `image`, as H x W float32."""
    return _compute_fixed_point_saliency(image) * np.float32(1 / LAB_FIXED_POINT_SCALE)


def salient(image: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels whose saliency exceeds twice the mean."""
    values = _compute_fixed_point_saliency(image)
    return values > 2 * _sum_values(values.ravel()) // values.size


def _compute_fixed_point_saliency(image: np.ndarray) -> np.ndarray:
    """Return saliency times LAB_FIXED_POINT_SCALE. It fits uint16: sRGB's Lab ranges sum to under 512."""
    planes = lab_planes(image)
    flat_planes = planes.reshape(len(planes), -1)
    means = np.array([round(_sum_values(plane) / plane.size) for plane in flat_planes], np.int16)
    return _compute_l1_distances(np.ascontiguousarray(flat_planes), means).reshape(planes.shape[1:])


@njit(cache=True, nogil=True)
def _sum_values(values: np.ndarray) -> int:
    total = 0
    for start in range(0, values.size, SUM_CHUNK_SIZE):
        chunk, chunk_sum = values[start : start + SUM_CHUNK_SIZE], np.int32(0)
        for index in range(chunk.size):
            chunk_sum = np.int32(chunk_sum + chunk[index])
        total += int(chunk_sum)
    return total


@njit(cache=True, nogil=True)
def _compute_l1_distances(planes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Overwrite `planes[0]` with the result, because an allocation would cost more than the arithmetic."""
    distances, mean = planes[0], means[0]
    for index in range(distances.size):
        distances[index] = abs(np.int16(distances[index] - mean))
    for channel in range(1, len(planes)):
        plane, mean = planes[channel], means[channel]
        for index in range(distances.size):
            distances[index] += abs(np.int16(plane[index] - mean))
    return distances.view(np.uint16)
