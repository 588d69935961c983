"""Schmid's 13 rotation-invariant filters (2001), applied by overlap-save FFT convolution.

The image is split into overlapping 256 x 256 tiles, and two real tiles are packed into one complex transform.
A tile is stored as 16 strips of 16 columns. A strip fits the L1 cache, and its columns are transformed in
parallel in SIMD lanes. Spectra stay in digit-reversed order, which the inverse transform takes as its input.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numba import njit

from linesvc.vision.simd import LANE_COUNT, absolute, broadcast, load, reduce_sum, store, transpose_block
from linesvc.vision.validation import convert_to_grey, get_max_level, validate_mask

SIGMAS_AND_TAUS = (
    *((2, 1), (4, 1), (4, 2), (6, 1), (6, 2), (6, 3), (8, 1), (8, 2), (8, 3)),
    *((10, 1), (10, 2), (10, 3), (10, 4)),
)
FILTER_RADIUS_PX = 24
TILE_SIZE_PX = 256
VALID_SIZE_PX = TILE_SIZE_PX - 2 * FILTER_RADIUS_PX  # the part of a tile without circular wrap-around
STRIP_COUNT = TILE_SIZE_PX // LANE_COUNT
ROW_STRIDE = 2 * LANE_COUNT  # a strip's row holds the real parts, then the imaginary parts
STRIP_STRIDE = TILE_SIZE_PX * ROW_STRIDE

_ANGLES = 2 * np.pi * np.arange(TILE_SIZE_PX) / TILE_SIZE_PX
_COSINES, _SINES = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)


def create_schmid_filters() -> np.ndarray:
    """Return 13 x 49 x 49 filters cos(pi tau r / sigma) exp(-r^2 / (2 sigma^2)), zero-mean, of L1 norm 1."""
    offsets = slice(-FILTER_RADIUS_PX, FILTER_RADIUS_PX + 1)
    r = np.hypot(*np.mgrid[offsets, offsets])
    filters = np.array(
        [np.cos(np.pi * tau * r / sigma) * np.exp(-(r**2) / (2 * sigma**2)) for sigma, tau in SIGMAS_AND_TAUS]
    )
    filters -= filters.mean(axis=(1, 2), keepdims=True)
    return filters / np.abs(filters).sum(axis=(1, 2), keepdims=True)


def schmid_features(image: np.ndarray, foreground: np.ndarray | None = None) -> np.ndarray:
    """Return each filter's absolute response, summed over `foreground` (default: all), divided by H x W.

    Grey levels are scaled to 0 to 255 at either bit depth. The border is reflected, as in `cv2.filter2D`.
    """
    grey = convert_to_grey(image)
    mask = validate_mask(np.ones(grey.shape, bool) if foreground is None else foreground, grey.shape)
    margin = FILTER_RADIUS_PX
    bottom, right = (-size % VALID_SIZE_PX for size in grey.shape)
    padded = cv2.copyMakeBorder(grey, margin, margin + bottom, margin, margin + right, cv2.BORDER_REFLECT_101)
    mask = cv2.copyMakeBorder(mask, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=0)
    origins = np.array(
        [(y, x) for y in range(0, len(mask), VALID_SIZE_PX) for x in range(0, mask.shape[1], VALID_SIZE_PX)]
    )
    scratch = _allocate_aligned((2 * STRIP_COUNT + 1) * STRIP_STRIDE)
    sums = _sum_responses(padded, mask, origins, _compute_filter_spectra(), scratch)
    return sums * (255 / get_max_level(grey) / grey.size)


def _allocate_aligned(size: int) -> np.ndarray:
    """Allocate `size` float32 elements aligned to a cache line, so that no vector spans two lines."""
    buffer = np.empty(size + LANE_COUNT, np.float32)
    return buffer[-buffer.ctypes.data // 4 % LANE_COUNT :][:size]


@cache
def _compute_filter_spectra() -> np.ndarray:
    """Return the filters' real spectra, in the order and strip layout of a transformed tile."""
    kernels = np.pad(create_schmid_filters(), ((0, 0), (0, VALID_SIZE_PX - 1), (0, VALID_SIZE_PX - 1)))
    spectra = np.fft.fft2(
        np.roll(kernels, (-FILTER_RADIUS_PX, -FILTER_RADIUS_PX), (1, 2)), norm="forward"
    ).real
    order = np.arange(TILE_SIZE_PX).reshape(4, 4, 4, 4).T.ravel()  # base-4 digit reversal
    strips = spectra[:, order][:, :, order].reshape(-1, TILE_SIZE_PX, STRIP_COUNT, LANE_COUNT).swapaxes(1, 2)
    return np.ascontiguousarray(strips, np.float32).reshape(len(kernels), -1)


@njit(cache=True)
def _load_complex(strip: np.ndarray, offset: int) -> tuple[Any, Any]:
    return load(strip, offset), load(strip, offset + LANE_COUNT)


@njit(cache=True)
def _store_complex(strip: np.ndarray, offset: int, value: tuple[Any, Any]) -> None:
    store(strip, offset, value[0])
    store(strip, offset + LANE_COUNT, value[1])


@njit(cache=True)
def _multiply_complex(value: tuple[Any, Any], factor: tuple[float, float]) -> tuple[Any, Any]:
    return value[0] * factor[0] - value[1] * factor[1], value[0] * factor[1] + value[1] * factor[0]


@njit(cache=True)
def _get_twiddle_factors(k: int, sign: int) -> Any:
    direction = np.float32(sign)
    return (
        (_COSINES[k], direction * _SINES[k]),
        (_COSINES[2 * k], direction * _SINES[2 * k]),
        (_COSINES[3 * k], direction * _SINES[3 * k]),
    )


@njit(cache=True)
def _compute_butterfly(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the 4-point DFT. Swapping the second and fourth results gives the inverse DFT."""
    even_sum, even_difference = (a[0] + c[0], a[1] + c[1]), (a[0] - c[0], a[1] - c[1])
    odd_sum, odd_difference = (b[0] + d[0], b[1] + d[1]), (b[0] - d[0], b[1] - d[1])
    return (
        (even_sum[0] + odd_sum[0], even_sum[1] + odd_sum[1]),
        (even_difference[0] + odd_difference[1], even_difference[1] - odd_difference[0]),
        (even_sum[0] - odd_sum[0], even_sum[1] - odd_sum[1]),
        (even_difference[0] - odd_difference[1], even_difference[1] + odd_difference[0]),
    )


@njit(cache=True)
def _apply_fft(strip: np.ndarray) -> None:
    """Transform the columns of `strip` in place, by radix-4 decimation in frequency."""
    for span in (64, 16, 4, 1):
        stride = span * ROW_STRIDE
        for row in range(span):
            w1, w2, w3 = _get_twiddle_factors(row * (64 // span), -1)
            for offset in range(row * ROW_STRIDE, STRIP_STRIDE, 4 * stride):
                a, b, c, d = _compute_butterfly(
                    _load_complex(strip, offset),
                    _load_complex(strip, offset + stride),
                    _load_complex(strip, offset + 2 * stride),
                    _load_complex(strip, offset + 3 * stride),
                )
                _store_complex(strip, offset, a)
                _store_complex(strip, offset + stride, _multiply_complex(b, w1))
                _store_complex(strip, offset + 2 * stride, _multiply_complex(c, w2))
                _store_complex(strip, offset + 3 * stride, _multiply_complex(d, w3))


@njit(cache=True)
def _apply_inverse_fft(source: np.ndarray, target: np.ndarray) -> None:
    """Write the unnormalised inverse transform of the columns of `source` to `target`, which may alias it."""
    for span in (1, 4, 16, 64):
        stride = span * ROW_STRIDE
        for row in range(span):
            w1, w2, w3 = _get_twiddle_factors(row * (64 // span), 1)
            for offset in range(row * ROW_STRIDE, STRIP_STRIDE, 4 * stride):
                a, d, c, b = _compute_butterfly(
                    _load_complex(source, offset),
                    _multiply_complex(_load_complex(source, offset + stride), w1),
                    _multiply_complex(_load_complex(source, offset + 2 * stride), w2),
                    _multiply_complex(_load_complex(source, offset + 3 * stride), w3),
                )
                _store_complex(target, offset, a)
                _store_complex(target, offset + stride, b)
                _store_complex(target, offset + 2 * stride, c)
                _store_complex(target, offset + 3 * stride, d)
        source = target


@njit(cache=True)
def _transpose_strip(strip: np.ndarray, strip_index: int, tile: np.ndarray, row_count: int) -> None:
    """Copy the first `row_count` rows of `strip` into `tile` as columns."""
    for block in range(row_count // LANE_COUNT):
        source_offset = block * LANE_COUNT * ROW_STRIDE
        target_offset = block * STRIP_STRIDE + strip_index * LANE_COUNT * ROW_STRIDE
        transpose_block(strip, source_offset, tile, target_offset, ROW_STRIDE)
        transpose_block(strip, source_offset + LANE_COUNT, tile, target_offset + LANE_COUNT, ROW_STRIDE)


@njit(cache=True)
def _load_strip(padded: np.ndarray, origins: np.ndarray, strip_index: int, strip: np.ndarray) -> None:
    """Fill `strip` from the one or two tiles at `origins`, rolled so that their valid region comes first."""
    strip[:] = 0
    for component in range(len(origins)):
        top, left = origins[component]
        # The filters are zero-mean, so subtracting a constant only improves the float32 precision.
        bias = np.float32(padded[top + FILTER_RADIUS_PX, left + FILTER_RADIUS_PX])
        for row in range(TILE_SIZE_PX):
            pixels = padded[top + (row + FILTER_RADIUS_PX) % TILE_SIZE_PX, left:]
            offset = row * ROW_STRIDE + component * LANE_COUNT
            for lane in range(LANE_COUNT):
                column = (strip_index * LANE_COUNT + lane + FILTER_RADIUS_PX) % TILE_SIZE_PX
                strip[offset + lane] = pixels[column] - bias


@njit(cache=True)
def _sum_masked_strip(strip: np.ndarray, mask: np.ndarray, origins: np.ndarray, strip_index: int) -> float:
    mask_stride, sums = mask.shape[1], broadcast(0)
    for component in range(len(origins)):
        mask_offset = origins[component, 0] * mask_stride + origins[component, 1] + strip_index * LANE_COUNT
        for row in range(VALID_SIZE_PX):
            response = load(strip, row * ROW_STRIDE + component * LANE_COUNT)
            sums += absolute(response) * load(mask, mask_offset + row * mask_stride)
    return reduce_sum(sums)


@njit(cache=True, nogil=True)
def _sum_responses(
    padded: np.ndarray, mask: np.ndarray, origins: np.ndarray, filter_spectra: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    strips = scratch.reshape(-1, STRIP_STRIDE)
    spectrum, tile, strip = strips[:STRIP_COUNT], strips[STRIP_COUNT:-1], strips[-1]
    sums = np.zeros(len(filter_spectra))
    for tile_index in range(0, len(origins), 2):
        origin_pair = origins[tile_index : tile_index + 2]
        for strip_index in range(STRIP_COUNT):
            _load_strip(padded, origin_pair, strip_index, strip)
            _apply_fft(strip)
            _transpose_strip(strip, strip_index, spectrum, TILE_SIZE_PX)
        for strip_index in range(STRIP_COUNT):
            _apply_fft(spectrum[strip_index])

        for filter_index in range(len(filter_spectra)):
            for strip_index in range(STRIP_COUNT):
                source = spectrum[strip_index]
                gains = filter_spectra[filter_index, strip_index * TILE_SIZE_PX * LANE_COUNT :]
                for row in range(TILE_SIZE_PX):
                    gain, value = load(gains, row * LANE_COUNT), _load_complex(source, row * ROW_STRIDE)
                    _store_complex(strip, row * ROW_STRIDE, (value[0] * gain, value[1] * gain))
                _apply_inverse_fft(strip, strip)
                _transpose_strip(strip, strip_index, tile, VALID_SIZE_PX)
            for strip_index in range(VALID_SIZE_PX // LANE_COUNT):
                _apply_inverse_fft(tile[strip_index], strip)
                sums[filter_index] += _sum_masked_strip(strip, mask, origin_pair, strip_index)
    return sums
