"""A reference encoder of images to camera payloads, written from the PFNC and GigE Vision standards."""

import re

import numpy as np
from harvesters.util.pfnc import dict_by_names

# The BGR channel index of each pixel of a 2 x 2 cell, in row-major order.
BAYER_PATTERNS = {"RG": (2, 1, 1, 0), "GR": (1, 2, 0, 1), "GB": (1, 0, 2, 1), "BG": (0, 1, 1, 2)}
DEPTH_SUFFIXES = ("8", "10", "10p", "10Packed", "12", "12p", "12Packed", "16")
PFNC_CODES = {
    format_name: dict_by_names[format_name]
    for format_name in (
        *(
            family + suffix
            for family in ("Mono", *(f"Bayer{order}" for order in BAYER_PATTERNS))
            for suffix in DEPTH_SUFFIXES
        ),
        *(
            "Mono14",
            "RGB8",
            "BGR8",
            "RGBa8",
            "BGRa8",
            "RGB10",
            "RGB12",
            "BGR12p",
            "RGB16",
            "BGR16",
            "YUV422_8",
        ),
    )
}


def get_bit_depth(format_name):
    return int(re.search(r"(\d+)(p|Packed)?$", format_name)[1])


def extract_samples(image, format_name):
    """Return rows of samples in transmission order. `image` is grey or BGR, full-range uint8 or uint16."""
    if image.ndim == 2 and not format_name.startswith(("Mono", "YUV")):
        image = np.dstack([image] * 3)
    if format_name.startswith("Bayer"):
        colour, image = image, np.empty(image.shape[:2], image.dtype)
        for index, channel in enumerate(BAYER_PATTERNS[format_name[5:7]]):
            image[index // 2 :: 2, index % 2 :: 2] = colour[index // 2 :: 2, index % 2 :: 2, channel]
    if format_name.startswith("RGB"):
        image = image[..., ::-1]
    if format_name[3] == "a":
        image = np.dstack([image, np.full_like(image[..., 0], 255)])
    if 8 * image.itemsize != get_bit_depth(format_name):
        image = (image.astype(np.uint16) << (16 - 8 * image.itemsize)) >> (16 - get_bit_depth(format_name))
    return image.reshape(len(image), -1)


def pack_samples(values, format_name):
    bit_depth = get_bit_depth(format_name)
    if format_name.endswith("Packed"):
        first, second = np.pad(values, (0, len(values) % 2)).reshape(-1, 2).T
        high, low = divmod(first, 1 << bit_depth - 8), divmod(second, 1 << bit_depth - 8)
        packed = np.stack([high[0], high[1] + 16 * low[1], low[0]], 1).astype(np.uint8).tobytes()
        return packed[: -(-3 * len(values) // 2)]
    if format_name.endswith("p"):
        stream = (values[:, None] >> np.arange(bit_depth, dtype=np.uint16) & 1).astype(np.uint8)
        return np.packbits(stream, bitorder="little").tobytes()
    return values.astype("u1" if bit_depth == 8 else "<u2").tobytes()


def encode_payload(image, format_name, row_padding=0):
    rows = extract_samples(image, format_name)
    if not row_padding:
        return pack_samples(rows.ravel(), format_name)
    return b"".join(pack_samples(row, format_name) + b"\xa5" * row_padding for row in rows)
