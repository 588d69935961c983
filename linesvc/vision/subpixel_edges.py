"""Edge positions to a fraction of a pixel."""

import cv2
import numpy as np
from numba import njit

SEARCH_RADIUS_PX = 10
PLATEAU_DISTANCE_PX = 3  # from the edge, at which the levels of the part and the background are read
_STEPS = np.arange(-SEARCH_RADIUS_PX, SEARCH_RADIUS_PX + 1, dtype=np.float32)


def refine_edges(
    image: np.ndarray, points: np.ndarray, normals: np.ndarray, min_contrast: float
) -> np.ndarray:
    """Return the distance along each normal from its point to the edge, or NaN if there is none.

    The edge lies halfway between the colours on its two sides, so neither light nor focus moves it.
    `min_contrast` is in 8-bit levels.
    """
    x, y = points.T.astype(np.float32)[..., None] + normals.T.astype(np.float32)[..., None] * _STEPS
    profiles = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    min_step = min_contrast * np.iinfo(image.dtype).max / 255
    return _find_half_levels(np.atleast_3d(profiles).astype(np.float32), float(min_step))


@njit(cache=True, inline="always")
def _read_plateau(profiles: np.ndarray, index: int, position: float, channel: int) -> float:
    """Return the mean of two pixels' width around `position`."""
    start = min(max(int(position - 0.5), 0), profiles.shape[1] - 3)
    fraction = position - 0.5 - start
    first, second = profiles[index, start, channel], profiles[index, start + 1, channel]
    return ((1 - fraction) * first + second + fraction * profiles[index, start + 2, channel]) / 2


@njit(cache=True, nogil=True, error_model="numpy")
def _find_half_levels(profiles: np.ndarray, min_step: float) -> np.ndarray:
    count, length, channel_count = profiles.shape
    offsets, steps = np.empty(count), np.empty(channel_count)
    for index in range(count):
        position = float(SEARCH_RADIUS_PX)
        for _ in range(8):  # the plateaus must be symmetric about the edge
            half_level = squared_step = 0.0
            for channel in range(channel_count):
                outer = _read_plateau(profiles, index, position - PLATEAU_DISTANCE_PX, channel)
                inner = _read_plateau(profiles, index, position + PLATEAU_DISTANCE_PX, channel)
                steps[channel] = inner - outer
                half_level += steps[channel] * (inner + outer) / 2
                squared_step += steps[channel] ** 2
            previous_position, position, previous = position, np.nan, np.inf
            if squared_step < channel_count * min_step**2:
                break
            start = int(previous_position) - PLATEAU_DISTANCE_PX
            for step in range(max(start, 0), min(start + 2 * PLATEAU_DISTANCE_PX + 2, length)):
                excess = -half_level
                for channel in range(channel_count):
                    excess += steps[channel] * profiles[index, step, channel]
                if previous < 0 <= excess:
                    position = step - excess / (excess - previous)
                    break
                previous = excess
            if not abs(position - previous_position) > 0.03:
                break
        offsets[index] = position - SEARCH_RADIUS_PX
    return offsets
