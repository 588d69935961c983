"""Logarithms that LLVM vectorises. NumPy's take five times as long without AVX-512.

Numba's cache does not track this file in other modules: delete `vision/__pycache__` after editing it.
"""

import numpy as np
from numba import njit

CONTRAST_FLOOR = np.float32(0.002)  # added before a logarithm
_SQRT_HALF_BITS = 0x3F3504F3

compile_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
compile_helper = njit(fastmath=True, error_model="numpy", inline="always")


@compile_helper
def compute_log(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive `value` to float32 precision, by the series of artanh."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (
        np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    )
    return ratio * series + np.float32(exponent) * np.float32(0.6931471805599453)


def compress_difference(minuend: np.ndarray, subtrahend: np.ndarray) -> np.ndarray:
    """Return arcsinh(50 x the difference) of two contiguous float32 arrays of one shape."""
    return _compress_difference(minuend.reshape(-1), subtrahend.reshape(minuend.size)).reshape(minuend.shape)


@compile_kernel
def _compress_difference(minuend: np.ndarray, subtrahend: np.ndarray) -> np.ndarray:
    out = np.empty_like(minuend)
    for index in range(len(out)):
        contrast = (minuend[index] - subtrahend[index]) * np.float32(50)
        magnitude = compute_log(abs(contrast) + np.sqrt(contrast * contrast + np.float32(1)))
        out[index] = -magnitude if contrast < 0 else magnitude
    return out
