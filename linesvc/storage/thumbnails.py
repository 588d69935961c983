"""Reduced copies of an image."""

import cv2
import numpy as np

JPEG_QUALITY = 85


def encode_thumbnail(image: np.ndarray, max_side_px: int) -> bytes:
    """Return `image` as an 8-bit JPEG whose longer side is at most `max_side_px`."""
    image = downscale_image(image, max_side_px)
    if image.dtype == np.uint16:
        image = cv2.convertScaleAbs(image, alpha=1 / 257)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def downscale_image(image: np.ndarray, max_side_px: int) -> np.ndarray:
    # INTER_AREA has a fast path for exact halving.
    while max(image.shape[:2]) >= 2 * max_side_px and min(image.shape[:2]) > 1:
        even_sized = image[: image.shape[0] & ~1, : image.shape[1] & ~1]
        image = cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if (scale := max_side_px / max(image.shape[:2])) < 1:
        image = cv2.resize(image, [max(1, round(scale * length)) for length in image.shape[1::-1]])
    return image
