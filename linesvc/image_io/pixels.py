"""Conversion of stored samples to the image that the camera driver would give for the same frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from linesvc.errors import ConfigError
from linesvc.image_io.decoding import align_samples, check_pixel_count, convert_errors

MAX_12_BIT_VALUE = 4095
NO_BAYER = "none"
# By GenICam's name. OpenCV's two-letter names use a different origin; its four-letter names match.
BAYER_CONVERSIONS = {
    "RG": cv2.COLOR_BayerRGGB2BGR,
    "GR": cv2.COLOR_BayerGRBG2BGR,
    "GB": cv2.COLOR_BayerGBRG2BGR,
    "BG": cv2.COLOR_BayerBGGR2BGR,
}


@dataclass(frozen=True)
class PixelEncoding:
    """What a file does not declare about its samples. None means that the user has not said either."""

    bit_depth: int | None = None  # of LSB-aligned data in 16-bit samples
    bayer: str | None = None  # a key of BAYER_CONVERSIONS, or NO_BAYER

    def __post_init__(self) -> None:
        if self.bit_depth not in (None, *range(8, 17)):
            raise ConfigError(f"bit_depth (--bit-depth) must be 8 to 16, not {self.bit_depth!r}")
        if self.bayer not in (None, NO_BAYER, *BAYER_CONVERSIONS):
            raise ConfigError(f"bayer (--bayer) must be RG, GR, GB, BG or none, not {self.bayer!r}")

    def convert_pixels(self, pixels: np.ndarray, declared_bit_depth: int | None = None) -> np.ndarray:
        """Left-align and demosaic. `declared_bit_depth` says that the decoder has already aligned them."""
        if pixels.dtype == np.uint16 and not declared_bit_depth:
            pixels = align_samples(pixels, self.bit_depth) if self.bit_depth else _check_value_range(pixels)
        if self.bayer in BAYER_CONVERSIONS:
            if (pixels := canonicalize_image(pixels)).ndim == 3:
                raise ValueError(f"a colour image, but bayer (--bayer) is {self.bayer}, for raw frames")
            pixels = cv2.cvtColor(pixels, BAYER_CONVERSIONS[self.bayer])
        return pixels


UNKNOWN_ENCODING = PixelEncoding()
CONVERTED_ENCODING = PixelEncoding(16, NO_BAYER)  # of images that the line has stored


def validate_image_array(array: np.ndarray, encoding: PixelEncoding = UNKNOWN_ENCODING) -> np.ndarray:
    """Return the image that `read_image` would return for a file of the pixels in `array`.

    `array` is uint8 or uint16, with any strides, and is grey, BGR or BGRA. Alpha is discarded.
    """
    with convert_errors("image array"):
        if array.dtype.kind != "u" or array.dtype.itemsize > 2:
            raise ValueError(f"dtype is {array.dtype}; expected uint8 (0 to 255) or uint16 (0 to 65535)")
        if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise ValueError(f"shape is {array.shape}; expected (height, width) or (height, width, 3) in BGR")
        if not array.size:
            raise ValueError(f"shape is {array.shape}, which has no pixels")
        check_pixel_count(array.shape[1], array.shape[0])
        pixels = np.asarray(array, array.dtype.newbyteorder("="))
        if pixels.ndim == 3:
            pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
        return canonicalize_image(encoding.convert_pixels(pixels))


def canonicalize_image(image: np.ndarray) -> np.ndarray:
    """Reduce three equal channels to one, and 8-bit data stored in 16 bits to uint8.

    The result is read-only, like a camera frame, so that Numba compiles each kernel only once.
    """
    subsample = image[::32, ::32]  # rules out both reductions for nearly every camera frame
    if image.ndim == 3 and _is_grey_image(subsample) and _is_grey_image(image):
        image = image[..., 0]
    if image.dtype == np.uint16 and _is_upscaled_8_bit(subsample) and _is_upscaled_8_bit(image):
        image = (image >> 8).astype(np.uint8)
    image = np.ascontiguousarray(image).view()
    image.flags.writeable = False
    return image


def _is_grey_image(image: np.ndarray) -> bool:
    return np.array_equal(image[..., 0], image[..., 1]) and np.array_equal(image[..., 0], image[..., 2])


def _is_upscaled_8_bit(image: np.ndarray) -> bool:
    low_bytes = image & 255
    return not low_bytes.any() or np.array_equal(low_bytes, image >> 8)


def _check_value_range(pixels: np.ndarray) -> np.ndarray:
    # 10-bit data, 12-bit data and a failed lamp are indistinguishable, and a wrong scale could pass a part.
    if 0 < (max_value := int(pixels.max())) <= MAX_12_BIT_VALUE:
        raise ValueError(
            f"a 16-bit image whose highest value is {max_value}: it holds 12-bit data or less, or is black. "
            "Give the camera's depth with bit_depth, such as --bit-depth 12"
        )
    return pixels
