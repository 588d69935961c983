"""Decoding of image files to their stored samples."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from linesvc.errors import ImageError
from linesvc.image_io.bmp import BitFieldLayout
from linesvc.image_io.jpeg import decode_jpeg

MAX_PIXEL_COUNT = 8192 * 24576
PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
CAMERA_BIT_DEPTHS = (10, 12, 14)

Image.MAX_IMAGE_PIXELS = None  # replaced by MAX_PIXEL_COUNT
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # these concern only metadata
ExifTag = ExifTags.Base

# Pillow reads only the header of a packed TIFF, but refuses a layout that its table lacks.
for _byte_order, _bits in product((TiffImagePlugin.II, TiffImagePlugin.MM), CAMERA_BIT_DEPTHS):
    for _photometric, _mode, _channel_count in ((0, "I;16", 1), (1, "I;16", 1), (2, "RGB", 3)):
        _layout = (_byte_order, _photometric, (1,), 1, (_bits,) * _channel_count, ())
        TiffImagePlugin.OPEN_INFO.setdefault(_layout, (_mode, f"{_mode};packed"))


class DecodedFile(NamedTuple):
    pixels: np.ndarray  # grey or BGR, before the EXIF orientation
    orientation: int = 1
    alpha: np.ndarray | None = None
    bit_depth: int | None = None  # if the file declares 9 to 15 bits; `pixels` are then left-aligned
    palette_indices: np.ndarray | None = None
    is_lossy: bool = False


def decode_file(path: Path) -> DecodedFile:
    with convert_errors(path):
        content = path.read_bytes()
        if layout := BitFieldLayout.from_header(content):
            check_pixel_count(layout.width, abs(layout.height))
            return DecodedFile(layout.decode_pixels(content), bit_depth=layout.bit_depth)
        image_file = Image.open(BytesIO(content), formats=PILLOW_FORMATS)
        check_pixel_count(*image_file.size)
        orientation = _get_orientation(image_file)
        if image_file.format in ("JPEG", "MPO"):
            return DecodedFile(decode_jpeg(content, image_file.mode == "L"), orientation, is_lossy=True)
        _check_single_page(image_file)
        if image_file.format == "PNG":
            Image.open(BytesIO(content)).verify()  # decoding alone skips the checksums
        if _has_high_bit_depth(image_file, content):
            pixels, bit_depth = _decode_high_bit_depth(image_file, content)
        else:
            pixels, bit_depth = _decode_8_bit(image_file), None
        palette_indices = np.asarray(image_file) if image_file.mode == "P" else None
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        return DecodedFile(pixels[..., :3], orientation, pixels[..., 3], bit_depth, palette_indices)
    return DecodedFile(pixels, orientation, None, bit_depth, palette_indices)


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """Return the height and width after orientation, and the EXIF orientation."""
    with convert_errors(path), path.open("rb") as file:
        if layout := BitFieldLayout.from_header(file.read(BitFieldLayout.HEADER.size)):
            size, orientation = (layout.width, abs(layout.height)), 1
        else:
            image_file = Image.open(file, formats=PILLOW_FORMATS)
            size, orientation = image_file.size, _get_orientation(image_file)
        check_pixel_count(*size)
        return size if is_transposed_image(orientation) else size[::-1], orientation


def align_samples(pixels: np.ndarray, bit_depth: int) -> np.ndarray:
    """Shift LSB-aligned uint16 samples to the top bits, as the camera driver does."""
    if (max_value := int(pixels.max())) >> bit_depth:
        raise ValueError(f"its highest value, {max_value}, exceeds the bit depth of {bit_depth}")
    return pixels << (16 - bit_depth)


def is_transposed_image(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if is_transposed_image(orientation):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


@contextmanager
def convert_errors(source: Path | str) -> Iterator[None]:
    """Re-raise any exception as an `ImageError` that names `source`."""
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise ImageError(
            f"{source}: corrupt, or not a PNG, JPEG, BMP, TIFF, WebP, GIF or PNM image"
        ) from error
    except Exception as error:  # decoders raise many exception types on a corrupt file
        raise ImageError(f"{source}: {getattr(error, 'strerror', None) or error}") from error


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        raise ValueError(f"{width} x {height} exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels")


def _get_orientation(image_file: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. Both TIFF decoders apply it themselves."""
    if image_file.format == "TIFF" or "exif" not in image_file.info:
        return 1
    return image_file.getexif().get(ExifTag.Orientation, 1)


def _check_single_page(image_file: Image.Image) -> None:
    """Reject a second full-size page, which would not be inspected. A smaller one is a thumbnail."""
    if getattr(image_file, "is_animated", False):
        first_page_width = image_file.width
        image_file.seek(1)
        if image_file.width >= first_page_width:
            raise ValueError("contains several images; save each in a separate file")
        image_file.seek(0)


def _has_high_bit_depth(image_file: ImageFile.ImageFile, content: bytes) -> bool:
    """Return whether a sample has more than 8 bits, which Pillow's mode does not show for colour."""
    match image_file.format:
        case "PNG":
            return content[24] > 8  # the bit depth in the IHDR chunk
        case "TIFF":
            return np.max(image_file.getexif().get(ExifTag.BitsPerSample, 1)) > 8
        case "PPM":
            return image_file.mode in ("I", "F") or _get_pnm_max_value(image_file) > 255
    return False


def _get_pnm_max_value(image_file: ImageFile.ImageFile) -> int:
    """Pillow keeps the header's maxval only as an argument of its scaling decoders."""
    codec_name, _, _, arguments = image_file.tile[0]
    if codec_name != "raw" and isinstance(arguments, tuple):
        return arguments[-1]
    return 65535 if image_file.mode == "I" else 255


def _decode_8_bit(image_file: Image.Image) -> np.ndarray:
    if image_file.has_transparency_data:
        return cv2.cvtColor(np.asarray(image_file.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    if image_file.mode in ("1", "L"):
        return np.array(image_file.convert("L"))
    return cv2.cvtColor(np.asarray(image_file.convert("RGB")), cv2.COLOR_RGB2BGR)


def _decode_high_bit_depth(image_file: ImageFile.ImageFile, content: bytes) -> tuple[np.ndarray, int | None]:
    """Return left-aligned samples, and their bit depth if the file declares fewer than 16."""
    tags = image_file.getexif() if image_file.format == "TIFF" else {}
    if tags.get(ExifTag.PlanarConfiguration) == 2 and tags.get(ExifTag.SamplesPerPixel, 1) > 1:
        raise ValueError("planar 16-bit colour is not supported; save it interleaved")
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("truncated or corrupt")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"contains {pixels.dtype} values; save it with 8 or 16 unsigned bits")
    bit_depth = int(np.max(tags.get(ExifTag.BitsPerSample, 16)))  # OpenCV left-aligns packed samples
    if image_file.format == "PPM":
        bit_depth = _get_pnm_max_value(image_file).bit_length()
        pixels = align_samples(pixels, bit_depth)
    elif bit_depth == 16:
        max_value = int(np.max(tags.get(ExifTag.MaxSampleValue, 0)))
        if max_value in [2**bits - 1 for bits in CAMERA_BIT_DEPTHS]:
            pixels = align_samples(pixels, bit_depth := max_value.bit_length())
    if tags.get(ExifTag.PhotometricInterpretation) == 0:  # WhiteIsZero, which OpenCV ignores at this depth
        pixels = np.bitwise_xor(pixels, 65536 - 2 ** (16 - bit_depth))
    return pixels, bit_depth if bit_depth < 16 else None
