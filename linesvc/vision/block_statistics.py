"""Reductions of the half-resolution surface to cells, each in one pass."""

import numpy as np

from linesvc.vision.elementwise import compile_helper, compile_kernel

BLOCK_SIZE = 4


@compile_kernel
def compute_block_statistics(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum, maximum and mean of each 4 x 4 block, and the mean of each four rows."""
    rows, width = len(image) // BLOCK_SIZE, image.shape[1]
    statistics = np.empty((3, rows, width // BLOCK_SIZE), np.float32)
    bands = np.empty((rows, width), np.float32)
    low, high = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(rows):
        a, b, c, d, band = (
            image[4 * row],
            image[4 * row + 1],
            image[4 * row + 2],
            image[4 * row + 3],
            bands[row],
        )
        for x in range(width):
            low[x] = _select_minimum(_select_minimum(a[x], b[x]), _select_minimum(c[x], d[x]))
        for x in range(width):
            high[x] = _select_maximum(_select_maximum(a[x], b[x]), _select_maximum(c[x], d[x]))
        for x in range(width):
            band[x] = (a[x] + b[x] + c[x] + d[x]) * np.float32(0.25)
        minima, maxima = statistics[0, row], statistics[1, row]
        for x in range(len(minima)):
            minima[x] = _select_minimum(
                _select_minimum(low[4 * x], low[4 * x + 1]), _select_minimum(low[4 * x + 2], low[4 * x + 3])
            )
        for x in range(len(maxima)):
            maxima[x] = _select_maximum(
                _select_maximum(high[4 * x], high[4 * x + 1]),
                _select_maximum(high[4 * x + 2], high[4 * x + 3]),
            )
        _average_quadruples(band, statistics[2, row])
    return statistics, bands


@compile_kernel
def compute_streak_magnitudes(streaks: np.ndarray) -> np.ndarray:
    """Return |above - below|, |above + below|, |above| and |below| per cell.

    `above` and `below` are the means of the three rows that end and start at a row, reflected at the ends.
    """
    rows, width = streaks.shape
    out = np.empty((4, rows, width // BLOCK_SIZE), np.float32)
    above, below, magnitude = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for row in range(rows):
        for direction, mean in (-1, above), (1, below):
            a, b, c = (
                streaks[row],
                streaks[_reflect_index(row + direction, rows)],
                streaks[_reflect_index(row + 2 * direction, rows)],
            )
            for x in range(width):
                mean[x] = (a[x] + b[x] + c[x]) * np.float32(1 / 3)
        for channel, (above_sign, below_sign) in enumerate(((1, -1), (1, 1), (1, 0), (0, 1))):
            for x in range(width):
                magnitude[x] = abs(np.float32(above_sign) * above[x] + np.float32(below_sign) * below[x])
            _average_quadruples(magnitude, out[channel, row])
    return out


@compile_helper
def _average_quadruples(values: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = (values[4 * x] + values[4 * x + 1] + values[4 * x + 2] + values[4 * x + 3]) * np.float32(
            0.25
        )


@compile_helper
def _reflect_index(index: int, length: int) -> int:
    return min(max(length - 1 - abs(length - 1 - abs(index)), 0), length - 1)


# Unlike the built-ins, these ignore NaN, so they become single instructions.
@compile_helper
def _select_minimum(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b


@compile_helper
def _select_maximum(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b
