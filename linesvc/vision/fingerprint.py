"""Fingerprints that match two images of one surface, in any quarter rotation and illumination."""

import cv2
import numpy as np

FINGERPRINT_SIZE = 40  # samples per side
SAME_FACE_SIMILARITY = 0.55  # two images of one face exceed it; unrelated faces stay near 0


def compute_fingerprint(grey: np.ndarray) -> np.ndarray:
    """Return a band-passed thumbnail of `grey` with unit norm."""
    size = 4 * FINGERPRINT_SIZE
    step = max(1, min(grey.shape) // (2 * size))
    thumbnail = cv2.resize(
        grey[::step, ::step].astype(np.float32), (size, size), interpolation=cv2.INTER_AREA
    )
    log_offset = 0.06 * thumbnail.mean()
    thumbnail = cv2.resize(thumbnail, (FINGERPRINT_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    thumbnail = np.log(thumbnail + log_offset + 1e-3)
    detail = (cv2.GaussianBlur(thumbnail, (0, 0), 0.7) - cv2.GaussianBlur(thumbnail, (0, 0), 2))[2:-2, 2:-2]
    # All parts of a product share their borders and shading, and one dark defect must not dominate.
    detail -= np.median(detail, axis=0)
    detail -= np.median(detail, axis=1, keepdims=True)
    detail = np.tanh(detail / (2 * np.median(np.abs(detail)) + 1e-6))
    detail -= detail.mean()
    return (detail / (np.linalg.norm(detail) + 1e-6)).astype(np.float32)


def compute_similarity(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the correlations of fingerprints, shaped 4 rotations of the query x queries x references."""
    rotated = np.stack([np.rot90(queries, k, axes=(1, 2)).reshape(len(queries), -1) for k in range(4)])
    products = rotated.reshape(4 * len(queries), -1) @ references.reshape(len(references), -1).T.astype(
        np.float32, copy=False
    )
    return products.reshape(4, len(queries), -1)
