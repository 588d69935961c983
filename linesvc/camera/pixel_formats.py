"""Decodes camera buffers to grey or BGR images. Depths above 8 bits are left-aligned in uint16."""

import re
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from harvesters.util.pfnc import dict_by_ints
from numba import njit, types

from linesvc.camera.base import FrameError
from linesvc.image_io.pixels import BAYER_CONVERSIONS
from linesvc.reasons import ReasonCode

# Family: (channel count, OpenCV conversion to BGR).
FORMAT_FAMILIES = {
    "Mono": (1, None),
    **{f"Bayer{pattern}": (1, conversion) for pattern, conversion in BAYER_CONVERSIONS.items()},
    "BGR": (3, None),
    "RGB": (3, cv2.COLOR_RGB2BGR),
    "BGRa": (4, cv2.COLOR_BGRA2BGR),
    "RGBa": (4, cv2.COLOR_RGBA2BGR),
}
FORMAT_NAMES = dict_by_ints | {0x010E0104: "Mono14p"}  # missing from harvesters' table
FORMAT_NAME_PATTERN = re.compile(rf"({'|'.join(FORMAT_FAMILIES)})(8|10|12|14|16)(p|Packed)?")


class PixelFormat(NamedTuple):
    channel_count: int
    conversion: int | None
    bit_depth: int  # significant bits per sample
    stored_bits: int  # per sample in the buffer
    is_gige_packed: bool  # two high bytes around one byte that holds both low parts


@cache
def parse_pixel_format(pfnc_code: int) -> PixelFormat:
    """Look up the format by `pfnc_code`, because names vary: RGB8 is also called RGB8Packed."""
    name = FORMAT_NAMES.get(pfnc_code, f"{pfnc_code:#010x}")
    if not (match := FORMAT_NAME_PATTERN.fullmatch(name)):
        raise FrameError(
            ReasonCode.UNDECODABLE_FRAME,
            f"cannot decode {name}: set PixelFormat to Mono, Bayer, RGB or BGR, of 8 to 16 bits",
        )
    channel_count, conversion = FORMAT_FAMILIES[match[1]]
    return PixelFormat(
        channel_count,
        conversion,
        int(match[2]),
        (pfnc_code >> 16 & 0xFF) // channel_count,
        match[3] == "Packed",
    )


def decode_buffer(
    raw: np.ndarray, pfnc_code: int, width: int, height: int, row_padding: int = 0
) -> np.ndarray:
    """Decode `raw`, with `row_padding` bytes after each row. Mono8, Mono16 and BGR8 return views of it."""
    pixel_format = parse_pixel_format(pfnc_code)
    row_count, sample_count = height, width * pixel_format.channel_count
    if not row_padding:  # the image is then one contiguous bit stream
        row_count, sample_count = 1, sample_count * height
    stride = -(-sample_count * pixel_format.stored_bits // 8) + row_padding
    expected_bytes = row_count * stride - row_padding
    if not width * height or raw.size < expected_bytes:
        raise FrameError(
            ReasonCode.INCOMPLETE_FRAME,
            f"incomplete frame: {raw.size:,} bytes for {width} x {height} {FORMAT_NAMES[pfnc_code]},"
            f" expected {expected_bytes:,}",
        )
    if pixel_format.stored_bits % 8:
        values = _unpack_samples(raw, pixel_format, row_count, sample_count, stride)
    else:
        sample_bytes = pixel_format.stored_bits // 8
        values = np.ndarray(
            (row_count, sample_count), f"<u{sample_bytes}", raw, strides=(stride, sample_bytes)
        )
        if pixel_format.bit_depth < pixel_format.stored_bits:
            values = values << (16 - pixel_format.bit_depth)
        elif not values.flags.aligned:  # OpenCV would misread it
            values = values.copy()
    image = values.reshape(
        (height, width) if pixel_format.channel_count == 1 else (height, width, pixel_format.channel_count)
    )
    return image if pixel_format.conversion is None else cv2.cvtColor(image, pixel_format.conversion)


def _unpack_samples(
    raw: np.ndarray, pixel_format: PixelFormat, row_count: int, sample_count: int, stride: int
) -> np.ndarray:
    group_count = -(-sample_count // 4)
    if (
        missing_bytes := (row_count - 1) * stride + group_count * pixel_format.stored_bits // 2 - raw.size
    ) > 0:
        raw = np.pad(raw, (0, missing_bytes))
    values = np.empty((row_count, 4 * group_count), np.uint16)
    _unpack_rows(raw, stride, pixel_format.bit_depth, pixel_format.is_gige_packed, values)
    return values[:, :sample_count]


@njit(inline="always")
def _unpack_gige_row(row: np.ndarray, bit_depth: int, out: np.ndarray) -> None:
    low_mask = (1 << (bit_depth - 8)) - 1
    for index in range(out.size // 2):
        low_bits = row[3 * index + 1]
        out[2 * index] = row[3 * index] << 8 | (low_bits & low_mask) << (16 - bit_depth)
        out[2 * index + 1] = row[3 * index + 2] << 8 | (low_bits >> 4 & low_mask) << (16 - bit_depth)


@njit(inline="always")
def _unpack_lsb_row(row: np.ndarray, bit_depth: int, out: np.ndarray) -> None:
    """Unpack an LSB-first bit stream in groups of four values, which end on a byte boundary."""
    group_bytes = bit_depth // 2
    for index in range(out.size // 4):
        word = np.int64(0)
        for byte in range(group_bytes):
            word |= np.int64(row[group_bytes * index + byte]) << 8 * byte
        for offset in range(4):
            out[4 * index + offset] = (word >> bit_depth * offset) << (16 - bit_depth)


# The explicit signature compiles it at import time instead of on the first frame.
@njit(
    types.void(
        types.Array(types.uint8, 1, "C", readonly=True),
        types.intp,
        types.intp,
        types.boolean,
        types.uint16[:, ::1],
    ),
    cache=True,
)
def _unpack_rows(
    raw: np.ndarray, stride: int, bit_depth: int, is_gige_packed: bool, values: np.ndarray
) -> None:
    for y in range(len(values)):
        row, out = raw[y * stride :], values[y]
        # A compile-time constant depth lets LLVM vectorise each inlined loop.
        if is_gige_packed and bit_depth == 10:
            _unpack_gige_row(row, 10, out)
        elif is_gige_packed:
            _unpack_gige_row(row, 12, out)
        elif bit_depth == 10:
            _unpack_lsb_row(row, 10, out)
        elif bit_depth == 12:
            _unpack_lsb_row(row, 12, out)
        else:
            _unpack_lsb_row(row, 14, out)
