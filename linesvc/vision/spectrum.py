"""The power of square patches in bands of spatial frequency."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

PATCH_SIZE = 24
BAND_EDGES = (0.04, 0.1, 0.17, 0.26, 0.38, 0.71)  # cycles per pixel; the last band is mostly sensor noise


def extract_patches(image: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return float32 patches of the grey or green channel around (x, y) `centres`, moved inside the image."""
    windows = sliding_window_view(image[..., 1] if image.ndim == 3 else image, (PATCH_SIZE, PATCH_SIZE))
    corners = np.clip(np.rint(centres - PATCH_SIZE / 2), 0, np.subtract(windows.shape[1::-1], 1)).astype(int)
    return windows[corners[:, 1], corners[:, 0]].astype(np.float32)


def compute_band_powers(patches: np.ndarray) -> np.ndarray:
    """Return patches x bands. White noise of variance v gives v in every band."""
    window, band_weights = _make_weights()
    spectra = fft.rfft2((patches - patches.mean(axis=(1, 2), keepdims=True)) * window)
    return np.square(np.abs(spectra)).reshape(len(patches), -1) @ band_weights


@cache
def _make_weights() -> tuple[np.ndarray, np.ndarray]:
    taper = np.hanning(PATCH_SIZE + 2)[1:-1]
    window = np.outer(taper, taper)
    bands = np.digitize(
        np.hypot(fft.fftfreq(PATCH_SIZE)[:, None], fft.rfftfreq(PATCH_SIZE)).ravel(), BAND_EDGES
    )
    members = bands[:, None] == np.arange(1, len(BAND_EDGES))
    return (window / np.linalg.norm(window)).astype(np.float32), (members / members.sum(axis=0)).astype(
        np.float32
    )
