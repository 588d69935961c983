"""Finding and decoding image files and masks.

An image is a C-contiguous uint8 or uint16 array, HxW or HxWx3 in BGR order. The same pixels give the
same array in every file format. A file that cannot be decoded completely raises `ImageError`.
"""

from pathlib import Path

import cv2
import numpy as np

from linesvc.image_io.decoding import (
    MAX_PIXEL_COUNT,
    apply_orientation,
    convert_errors,
    decode_file,
    read_header,
)
from linesvc.image_io.files import MASK_STEM_SUFFIX, OVERLAY_SUFFIX, find_images, is_ignored_name
from linesvc.image_io.masks import read_mask
from linesvc.image_io.pixels import UNKNOWN_ENCODING, PixelEncoding, canonicalize_image, validate_image_array

__all__ = [
    "MASK_STEM_SUFFIX",
    "MAX_PIXEL_COUNT",
    "OVERLAY_SUFFIX",
    "UNKNOWN_ENCODING",
    "PixelEncoding",
    "canonicalize_image",
    "decode_png",
    "encode_png",
    "find_images",
    "is_ignored_name",
    "read_image",
    "read_mask",
    "read_shape",
    "validate_image_array",
]


def read_image(path: Path, encoding: PixelEncoding = UNKNOWN_ENCODING) -> np.ndarray:
    """Decode `path`, apply `encoding` and the EXIF orientation, and canonicalise the pixels."""
    decoded = decode_file(path)
    with convert_errors(path):
        pixels = encoding.convert_pixels(decoded.pixels, decoded.bit_depth)
    return canonicalize_image(apply_orientation(pixels, decoded.orientation))


def read_shape(path: Path) -> tuple[int, int]:
    """Return the height and width of `read_image(path)` without decoding the pixels."""
    return read_header(path)[0]


def encode_png(image: np.ndarray) -> bytes:
    return cv2.imencode(".png", image)[1].tobytes()


def decode_png(content: np.ndarray) -> np.ndarray:
    """Invert `encode_png`. `content` holds the encoded bytes as uint8."""
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_UNCHANGED))
