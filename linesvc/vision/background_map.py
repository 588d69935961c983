"""The distance of pixels from the background (conveyor belt), and the search for edges along rays."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

MIN_RUN_LENGTH_PX = 4  # consecutive pixels that must differ from the background, so that dust is no edge


@dataclass(frozen=True)
class Background:
    """The range of background colours at each position of one frame, in 8-bit levels.

    `low` and `high` are float32, rows x columns x channels, with an element per `stride` pixels. Their last
    row and column extend to the end of the frame, so a single row describes stripes along the y axis.
    """

    low: np.ndarray
    high: np.ndarray
    threshold: float = 0.0  # a pixel further than this from the background belongs to the part
    stride: int = 1
    is_two_tone: bool = False  # the colours between `low` and `high` are not background
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)  # of this frame's illumination, per channel
    ambiguous: np.ndarray | None = None  # laid out like `low`: True where a part may have the same colour

    @classmethod
    def from_colour(cls, colour: np.ndarray, threshold: float = 0.0) -> "Background":
        levels = np.rint(colour).astype(np.float32).reshape(1, 1, -1)
        return cls(levels, levels, threshold)

    @property
    def is_plain(self) -> bool:
        return self.low.shape[:2] == (1, 1) and bool((self.low == self.high).all())

    def compute_distances(
        self, pixels: np.ndarray, step: int, origin: tuple[int, int] = (0, 0)
    ) -> np.ndarray:
        """Return the absolute difference from the background, averaged over the channels, as uint8.

        `pixels` are every `step`-th pixel of the frame, from (x, y) `origin`.
        """
        left, top = origin
        return _compute_distances(_view_channels(pixels), step, left, top, *self._get_arguments(pixels))

    def trace_rays(
        self,
        image: np.ndarray,
        origins: np.ndarray,
        directions: np.ndarray,
        length: int,
        threshold: float | None = None,
        starts: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the distance along each ray to the part's edge, or `length` - 1.5 if there is none.

        Each ray skips its `starts` pixels. The result is median-filtered over three neighbouring rays.
        """
        rays = np.empty((len(origins), 4), np.float32)
        rays[:, :2], rays[:, 2:] = origins, directions
        steps = _trace_rays(
            _view_channels(image),
            rays,
            np.zeros(len(origins), np.int64) if starts is None else np.ceil(starts).astype(np.int64),
            length,
            int(self.threshold if threshold is None else threshold),
            *self._get_arguments(image),
        )
        return cv2.medianBlur(steps[None], 3)[0].astype(float) - 0.5

    def is_ambiguous(self, points: np.ndarray) -> np.ndarray:
        """Return, for each (x, y) point, whether an edge there may be invisible."""
        if self.ambiguous is None:
            return np.zeros(len(points), bool)
        x, y = np.clip(np.rint(points / self.stride), 0, np.subtract(self.ambiguous.shape[::-1], 1)).T
        return self.ambiguous[y.astype(int), x.astype(int)]

    def _get_arguments(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, bool]:
        gain = np.array([*self.gain[: self.low.shape[2]], 255 / np.iinfo(image.dtype).max], np.float32)
        return self.low, self.high, gain, 1 / self.stride, self.is_two_tone


def _view_channels(image: np.ndarray) -> np.ndarray:
    """Return a read-only view with a channel axis, so that each kernel compiles once per dtype."""
    view = np.ascontiguousarray(image).reshape(*image.shape[:2], -1).view()
    view.flags.writeable = False
    return view


@njit(cache=True, inline="always")
def _measure_distance(
    image: np.ndarray,
    y: int,
    x: int,
    low: np.ndarray,
    high: np.ndarray,
    row: int,
    column: int,
    gain: np.ndarray,
    is_two_tone: bool,
) -> int:
    """`gain` holds the illumination gain of each channel, then the factor from `image` to 8 bits."""
    to_range = to_low = to_high = np.float32(0)
    for channel in range(image.shape[2]):
        level = np.rint(image[y, x, channel] * gain[-1])
        below = min(low[row, column, channel] * gain[channel], np.float32(255)) - level
        above = level - min(high[row, column, channel] * gain[channel], np.float32(255))
        to_range += max(below, above, np.float32(0))
        to_low += abs(below)
        to_high += abs(above)
    total = min(to_low, to_high) if is_two_tone else to_range
    return int(total / np.float32(image.shape[2]) + np.float32(0.5))


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_distances(
    pixels: np.ndarray,
    step: int,
    left: int,
    top: int,
    low: np.ndarray,
    high: np.ndarray,
    gain: np.ndarray,
    map_scale: float,
    is_two_tone: bool,
) -> np.ndarray:
    distances = np.empty(pixels.shape[:2], np.uint8)
    for y in range(pixels.shape[0]):
        row = min(int((top + y * step) * map_scale + 0.5), low.shape[0] - 1)
        for x in range(pixels.shape[1]):
            column = min(int((left + x * step) * map_scale + 0.5), low.shape[1] - 1)
            distances[y, x] = _measure_distance(pixels, y, x, low, high, row, column, gain, is_two_tone)
    return distances


@njit(cache=True, nogil=True, error_model="numpy")
def _trace_rays(
    image: np.ndarray,
    rays: np.ndarray,
    starts: np.ndarray,
    length: int,
    threshold: int,
    low: np.ndarray,
    high: np.ndarray,
    gain: np.ndarray,
    map_scale: float,
    is_two_tone: bool,
) -> np.ndarray:
    """A row of `rays` is (x, y, dx, dy). Pixels outside `image` are background."""
    steps = np.empty(len(rays), np.float32)
    for index in range(len(rays)):
        # A run is tested from its far end, so that most background pixels are skipped.
        start = min(max(starts[index], 0), length)
        step = min(start + MIN_RUN_LENGTH_PX, length) - 1
        while step >= start:
            x = int(np.rint(rays[index, 0] + np.float32(step) * rays[index, 2]))
            y = int(np.rint(rays[index, 1] + np.float32(step) * rays[index, 3]))
            distance = 0
            if 0 <= x < image.shape[1] and 0 <= y < image.shape[0]:
                row = min(int(y * map_scale + 0.5), low.shape[0] - 1)
                column = min(int(x * map_scale + 0.5), low.shape[1] - 1)
                distance = _measure_distance(image, y, x, low, high, row, column, gain, is_two_tone)
            if distance > threshold:
                step -= 1
            else:
                start, step = step + 1, min(step + MIN_RUN_LENGTH_PX, length - 1)
        steps[index] = min(start, length - 1)
    return steps
