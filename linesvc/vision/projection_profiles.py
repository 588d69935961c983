"""Row and column profiles, which show print faults that span a face: nozzle lines, stripes and banding."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.vision.elementwise import compile_kernel
from linesvc.vision.threads import split_range

BANDING_PERIOD_RANGES = ((4, 16), (16, 48), (48, 128))  # in samples
STRIP_PIXEL_COUNT = 1 << 21
AMPLITUDE_FLOOR = 0.001
MAX_GRADIENT = np.float32(0.06)  # between neighbours; limits the weight of a vein or a spot

_get_hann_window = lru_cache(64)(np.hanning)


class ProjectionProfile(NamedTuple):
    mean: np.ndarray
    # The cumulative mean of clipped differences. It ignores sharp spots but drifts, so it is valid locally.
    robust_mean: np.ndarray


def compute_profiles(plane: np.ndarray) -> tuple[ProjectionProfile, ProjectionProfile]:
    """Return the column profile and the row profile. A print's pattern averages out; a stripe does not."""
    height, width = plane.shape
    columns, rows = np.zeros((2, width), np.float32), np.zeros((2, height), np.float32)
    for start, stop in split_range(height, STRIP_PIXEL_COUNT // width + 1):  # a `LazyLuma` is read in strips
        strip = np.ascontiguousarray(plane[max(start - 1, 0) : stop], np.float32)
        _project_strip(strip, min(start, 1), columns, rows, start)
    columns, rows = columns / np.float32(height), rows / np.float32(width)
    return ProjectionProfile(columns[0], columns[1].cumsum()), ProjectionProfile(rows[0], rows[1].cumsum())


@compile_kernel
def _project_strip(
    plane: np.ndarray, border_rows: int, columns: np.ndarray, rows: np.ndarray, first_row: int
) -> None:
    height, width = plane.shape
    column_sums, column_gradients = columns[0], columns[1, 1:]
    for y in range(border_rows, height):
        row, right, above = plane[y], plane[y, 1:], plane[max(y - 1, 0)]
        row_sum = row_gradient = np.float32(0)
        for x in range(width):
            column_sums[x] += row[x]
            row_sum += row[x]
            row_gradient += min(max(row[x] - above[x], -MAX_GRADIENT), MAX_GRADIENT)
        for x in range(width - 1):
            column_gradients[x] += min(max(right[x] - row[x], -MAX_GRADIENT), MAX_GRADIENT)
        rows[0, first_row + y - border_rows], rows[1, first_row + y - border_rows] = row_sum, row_gradient


def compute_stripe_responses(profile: ProjectionProfile) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each sample's ridge response at three widths, and its step response."""
    for name, values, width in (
        ("thin", profile.robust_mean, 1),
        ("narrow", profile.mean, 3),
        ("wide", profile.mean, 15),
    ):
        before, after = _compute_side_differences(values, width, 2 * width + 1)
        yield name, _compress_response(np.maximum(np.abs(before + after) - np.abs(before - after) / 2, 0) / 2)
    before, after = _compute_side_differences(profile.robust_mean, 1, 1)
    yield "edge", _compress_response(np.abs(before - after))


def _compress_response(contrast: np.ndarray) -> np.ndarray:
    """A logarithm would leave a clipped stripe too little margin above the noise."""
    return 12 * np.sqrt(contrast)


def _compute_side_differences(values: np.ndarray, width: int, gap: int) -> tuple[np.ndarray, np.ndarray]:
    smoothed = cv2.blur(values[None], (width, 1))
    padded = cv2.copyMakeBorder(smoothed, 0, 0, gap, gap, cv2.BORDER_REPLICATE)[0]
    return smoothed[0] - padded[: -2 * gap], smoothed[0] - padded[2 * gap :]


def compute_banding_amplitudes(means: np.ndarray) -> Iterator[tuple[int, float]]:
    """Yield the maximum period of each range, and the log amplitude of the strongest component in it."""
    count = len(means)
    fft_size = cv2.getOptimalDFTSize(max(2 * count, 1024))
    slopes = np.diff(means) * _get_hann_window(count - 1)  # differencing whitens a print's spectrum
    spectrum = np.abs(np.fft.rfft(slopes, fft_size)) * 4 / count
    for min_period, max_period in BANDING_PERIOD_RANGES:
        peak = spectrum[fft_size // max_period : fft_size // min_period].max()
        yield (
            max_period,
            float(np.log(peak * (min_period * max_period) ** 0.5 / (2 * np.pi) + AMPLITUDE_FLOOR)),
        )
