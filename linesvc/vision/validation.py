"""Input validation. Kernels receive one array layout, so that Numba compiles each once per bit depth."""

import cv2
import numpy as np


def validate_image(image: np.ndarray) -> np.ndarray:
    """Return an H x W or H x W x 3 `image` of 8 or 16 bits as a contiguous, read-only array, like a frame."""
    if image.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"image dtype must be uint8 or uint16, not {image.dtype}")
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
        raise ValueError(f"image shape must be H x W or H x W x 3 and not empty, not {image.shape}")
    image = np.ascontiguousarray(image).view()
    image.flags.writeable = False
    return image


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    """Return the validated luma of a grey or BGR `image`, at the same bit depth."""
    image = validate_image(image)
    return image if image.ndim == 2 else validate_image(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))


def validate_mask(mask: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Check `mask` against `image_shape`, and return it as a validated uint8 image of 0 and 1."""
    if mask.shape != image_shape[:2]:
        raise ValueError(f"mask shape {mask.shape} differs from image shape {image_shape[:2]}")
    return validate_image(mask.astype(bool, copy=False).view(np.uint8))


def get_max_level(image: np.ndarray) -> int:
    """Return the largest value of the dtype of `image`."""
    return np.iinfo(image.dtype).max
