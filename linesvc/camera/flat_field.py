"""Flat-field correction of uneven illumination and vignetting, measured on a plain white target."""

from pathlib import Path

import cv2
import numpy as np
from numba import njit, types

from linesvc.camera.base import CameraSettingError, FrameError
from linesvc.camera.npz_format import NpzFormat, NpzReadError, NpzVersionError
from linesvc.errors import CameraError
from linesvc.reasons import ReasonCode

FILE_FORMAT = NpzFormat(version=1, stored_keys={"coarse_gain": "gain", "frame_shape": "shape"})
GRID_SIZE = 64  # cells per side: too coarse to imprint the target's texture, or to mask dust
FRACTION_BITS = 13  # of the fixed-point gain
MAX_GAIN = 4.0
MIN_PEAK_LEVEL = 0.25  # levels are fractions of full scale
SATURATION_LEVEL = 0.98
MAX_SATURATED_FRACTION = 0.001


class FlatField:
    """A per-pixel gain of at least 1, so saturated pixels stay saturated. Line scan uses a single row."""

    def __init__(self, coarse_gain: np.ndarray, frame_shape: tuple[int, ...]) -> None:
        self.coarse_gain, self.frame_shape = coarse_gain, frame_shape
        self._gain = _upsample_gain(coarse_gain, frame_shape)
        self._output = np.empty(0)

    @classmethod
    def measure(cls, white: np.ndarray, is_line_scan: bool = False) -> "FlatField":
        """Compute the gain from `white`, the mean of several frames in fractions of full scale."""
        if (saturated_fraction := np.mean(white > SATURATION_LEVEL)) > MAX_SATURATED_FRACTION:
            raise CameraError(
                f"the white target is overexposed: {saturated_fraction:.1%} of the pixels are saturated,"
                f" maximum {MAX_SATURATED_FRACTION:.1%}; use a darker target or less light"
            )
        if is_line_scan:
            white = white.mean(axis=0, keepdims=True)
        grid_size = [min(GRID_SIZE, side) for side in white.shape[1::-1]]
        grid = cv2.resize(white, grid_size, interpolation=cv2.INTER_AREA)
        grid = cv2.medianBlur(_extrapolate_border(grid), 3)[1:-1, 1:-1]
        peak = grid.max(axis=(0, 1))
        if peak.min() < MIN_PEAK_LEVEL:
            raise CameraError(
                f"the white target is too dark: peak {peak.min():.0%} of full scale,"
                f" minimum {MIN_PEAK_LEVEL:.0%}"
            )
        if (min_ratio := (grid / peak).min()) < 1 / MAX_GAIN:
            raise CameraError(
                f"the darkest region has {min_ratio:.0%} of the peak level, minimum {1 / MAX_GAIN:.0%}:"
                " the target must fill the frame. Crop it with Width, Height and the offsets"
            )
        return cls(peak / grid, white.shape)

    @classmethod
    def load(cls, path: Path) -> "FlatField":
        try:
            fields = FILE_FORMAT.read_fields(path)
            return cls(fields["coarse_gain"], tuple(fields["frame_shape"].tolist()))
        except NpzVersionError as error:
            raise CameraSettingError(f"the flat field {path} is from a newer linesvc: {error}") from error
        except (NpzReadError, ValueError) as error:
            raise CameraSettingError(
                f"the flat field {path} is corrupt or missing: calibrate again"
            ) from error

    def to_bytes(self) -> bytes:
        return FILE_FORMAT.encode(coarse_gain=self.coarse_gain, frame_shape=self.frame_shape)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Return the corrected `image`, in a buffer that the next call overwrites."""
        if image.shape[1:] != self.frame_shape[1:] or self.frame_shape[0] not in (1, len(image)):
            raise FrameError(
                ReasonCode.UNDECODABLE_FRAME,
                f"the flat field is for {_format_shape(self.frame_shape)}, not {_format_shape(image.shape)}:"
                " calibrate again",
            )
        if (self._output.shape, self._output.dtype) != (image.shape, image.dtype):
            self._output = np.empty(image.shape, image.dtype)
        rows = np.ascontiguousarray(image).reshape(len(image), -1)
        _multiply_rows(rows, self._gain, np.iinfo(image.dtype).max, self._output.reshape(rows.shape))
        return self._output


def _extrapolate_border(grid: np.ndarray) -> np.ndarray:
    """Pad `grid` by one cell with linear extrapolation, because vignetting is steepest at the border."""
    return np.pad(grid, [(1, 1), (1, 1), (0, 0)][: grid.ndim], "reflect", reflect_type="odd")


def _upsample_gain(coarse_gain: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate `coarse_gain` to `shape`, as fixed-point rows with interleaved channels."""
    scale_y, scale_x = (count / side for count, side in zip(coarse_gain.shape[:2], shape, strict=False))
    pixel_to_cell = np.array([[scale_x, 0, scale_x / 2 + 0.5], [0, scale_y, scale_y / 2 + 0.5]])
    fixed_point = (_extrapolate_border(coarse_gain) * (1 << FRACTION_BITS)).astype(np.uint16)
    gain = cv2.warpAffine(
        fixed_point, pixel_to_cell, (shape[1], shape[0]), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return np.maximum(gain, 1 << FRACTION_BITS).reshape(shape[0], -1)


def _format_shape(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} x {shape[0]} {'colour' if len(shape) == 3 else 'grey'}"


@njit(
    [
        types.void(
            types.Array(dtype, 2, "C", readonly=True), types.uint16[:, ::1], types.uint32, dtype[:, ::1]
        )
        for dtype in (types.uint8, types.uint16)
    ],
    cache=True,
)
def _multiply_rows(rows: np.ndarray, gain: np.ndarray, max_value: int, out: np.ndarray) -> None:
    for y in range(len(rows)):
        row, factors, result = rows[y], gain[y % len(gain)], out[y]
        for x in range(row.size):
            # The casts prevent promotion to 64 bits, which would halve the SIMD throughput.
            product = np.uint32(np.uint32(row[x]) * np.uint32(factors[x]) + np.uint32(1 << FRACTION_BITS - 1))
            result[x] = min(np.uint32(product >> np.uint32(FRACTION_BITS)), max_value)
