"""BMP files whose bit fields Pillow refuses and OpenCV reduces to 8 bits, such as 10 bits a channel."""

import struct
from dataclasses import dataclass
from io import BytesIO
from typing import ClassVar, Self

import numpy as np
from PIL import Image

BIT_FIELD_COMPRESSIONS = (3, 6)  # BI_BITFIELDS and BI_ALPHABITFIELDS
MIN_INFO_HEADER_BYTES = 40


@dataclass(frozen=True)
class BitFieldLayout:
    HEADER: ClassVar = struct.Struct("<2s8xIIii2xHI20xIII72x")  # long enough for a version 5 header

    offset: int
    width: int
    height: int  # negative if the first row is the top one
    pixel_bytes: int
    masks: tuple[int, int, int]  # blue, green, red

    @classmethod
    def from_header(cls, content: bytes) -> Self | None:
        """Return None unless `content` starts a BMP with bit fields that Pillow cannot read."""
        if not content.startswith(b"BM") or len(content) < cls.HEADER.size:
            return None
        _, offset, header_bytes, width, height, bits, compression, *masks = cls.HEADER.unpack_from(content)
        if header_bytes < MIN_INFO_HEADER_BYTES or compression not in BIT_FIELD_COMPRESSIONS:
            return None
        try:
            Image.open(BytesIO(content), formats=["BMP"])
        except OSError:
            is_valid = bits in (16, 32) and all(0 < mask.bit_count() <= 16 for mask in masks)
            if is_valid and width > 0 and height:
                return cls(offset, width, height, bits // 8, (masks[2], masks[1], masks[0]))
        return None

    @property
    def bit_depth(self) -> int:
        return max(mask.bit_count() for mask in self.masks)

    def decode_pixels(self, content: bytes) -> np.ndarray:
        """Return BGR pixels: left-aligned in uint16 above 8 bits, and else scaled to uint8."""
        stride = -(-self.width * self.pixel_bytes // 4) * 4
        if len(content) < (expected_bytes := self.offset + stride * abs(self.height)):
            raise ValueError(f"truncated: {len(content)} bytes, expected {expected_bytes}")
        shape, strides = (abs(self.height), self.width), (stride, self.pixel_bytes)
        words = np.ndarray(shape, f"<u{self.pixel_bytes}", content, self.offset, strides)
        words = words[:: -1 if self.height > 0 else 1]
        return np.dstack([self._extract_channel(words, mask) for mask in self.masks])

    def _extract_channel(self, words: np.ndarray, mask: int) -> np.ndarray:
        values, bits = ((words & mask) // (mask & -mask)).astype(np.uint16), mask.bit_count()
        if self.bit_depth > 8:
            return values << (16 - bits)
        return (values * 255 // (2**bits - 1)).astype(np.uint8)
