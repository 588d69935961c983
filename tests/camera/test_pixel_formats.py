import numpy as np
import pytest
from harvesters.util.pfnc import Dictionary

from linesvc.camera.pixel_formats import decode_buffer
from linesvc.errors import ImageError
from tests.camera.pixel_encoding import PFNC_CODES, encode_payload, get_bit_depth

LOSSLESS_FORMATS = [format_name for format_name in PFNC_CODES if not format_name.startswith(("Bayer", "YUV"))]
BAYER_FORMATS = [format_name for format_name in PFNC_CODES if format_name.startswith("Bayer")]


def quantize_image(scene, format_name):
    bit_depth = get_bit_depth(format_name)
    return (scene >> 8).astype(np.uint8) if bit_depth == 8 else scene >> (16 - bit_depth) << (16 - bit_depth)


def encode_and_decode(scene, format_name, row_padding):
    raw = np.frombuffer(encode_payload(scene, format_name, row_padding), np.uint8)
    return decode_buffer(raw, PFNC_CODES[format_name], scene.shape[1], len(scene), row_padding)


@pytest.mark.parametrize(
    ("pfnc_code", "raw", "expected"),
    [
        (0x010C0047, [0xBC, 0x3A, 0x12], [0xABC0, 0x1230]),  # Mono12p
        (0x010C0006, [0xAB, 0x3C, 0x12], [0xABC0, 0x1230]),  # Mono12Packed
        (0x010C0004, [0xAB, 0x13, 0x12], [0xABC0, 0x1240]),  # Mono10Packed
        (0x010A0046, [0xFF, 0x07, 0x00, 0x00, 0x80], [0xFFC0, 0x0040, 0, 0x8000]),  # Mono10p
        (0x010E0104, [0xFF, 0x7F, 0, 0, 0, 0, 0x80], [0xFFFC, 0x0004, 0, 0x8000]),  # Mono14p
    ],
)
def test_decode_matches_worked_examples(pfnc_code, raw, expected):
    assert decode_buffer(np.array(raw, np.uint8), pfnc_code, len(expected), 1).tolist() == [expected]


@pytest.mark.parametrize("format_name", ["Mono10p", "Mono12p", "Mono12Packed"])
def test_decode_matches_harvesters(format_name):
    raw = np.random.default_rng(0).integers(0, 256, 240, np.uint8)
    expected = Dictionary.get_proxy(format_name).expand(raw)
    assert np.array_equal(
        decode_buffer(raw, PFNC_CODES[format_name], expected.size, 1)[0] >> (16 - get_bit_depth(format_name)),
        expected,
    )


@pytest.mark.parametrize("format_name", LOSSLESS_FORMATS)
def test_round_trip_is_exact_at_any_width_and_padding(format_name):
    for width, row_padding in [(64, 0), (61, 0), (61, 3), (62, 8), (63, 1)]:
        shape = (7, width) if format_name.startswith("Mono") else (7, width, 3)
        scene = np.random.default_rng(width).integers(0, 1 << 16, shape, np.uint16)
        assert np.array_equal(
            encode_and_decode(scene, format_name, row_padding), quantize_image(scene, format_name)
        )


@pytest.mark.parametrize("format_name", BAYER_FORMATS)
def test_bayer_patterns_preserve_channel_order(format_name):
    scene = np.full((8, 14, 3), (0x1234, 0x7654, 0xEDCB), np.uint16)
    for row_padding in (0, 5):
        assert np.array_equal(
            encode_and_decode(scene, format_name, row_padding), quantize_image(scene, format_name)
        )


def test_short_buffer_and_unknown_format_are_reported():
    with pytest.raises(ImageError, match="incomplete frame: 95 bytes for 8 x 8 Mono12p"):
        decode_buffer(np.zeros(95, np.uint8), PFNC_CODES["Mono12p"], 8, 8)
    with pytest.raises(ImageError, match="cannot decode YUV422_8"):
        decode_buffer(np.zeros(128, np.uint8), PFNC_CODES["YUV422_8"], 8, 8)
    with pytest.raises(ImageError, match="cannot decode 0x81080001"):
        decode_buffer(np.zeros(128, np.uint8), 0x81080001, 8, 8)
