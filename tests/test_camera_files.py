"""Files as industrial cameras, webcams and phones write them."""

import re
import struct

import cv2
import numpy as np
import pytest
import tifffile
from harvesters.util.pfnc import dict_by_names

from linesvc.camera.pixel_formats import decode_buffer
from linesvc.errors import ConfigError, ImageError
from linesvc.image_io import PixelEncoding, read_image, read_shape, validate_image_array

SAMPLES = np.random.default_rng(0).integers(65536, size=(48, 72, 3), dtype=np.uint16)
SMOOTH_IMAGE = cv2.GaussianBlur((SAMPLES[..., [0, 0, 0]] >> 8).astype(np.uint8), None, 1) // np.uint8(
    [1, 1, 2]
)
RESTART_MARKER = rb"(?=\xff[\xd0-\xd7])"


def decode_on_line(raw, format_name):
    return decode_buffer(raw.ravel().view(np.uint8), dict_by_names[format_name], *raw.shape[::-1])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("bayer", [None, "RG", "GR", "GB", "BG"])
def test_file_and_array_return_the_pixels_of_the_camera_driver(tmp_path, suffix, bit_depth, bayer):
    raw = (SAMPLES[..., 0] >> (16 - bit_depth)).astype(np.uint8 if bit_depth == 8 else np.uint16)
    if bayer and bit_depth == 14:  # harvesters has no code for it
        expected = decode_on_line(raw << 2, f"Bayer{bayer}16")
    else:
        expected = decode_on_line(raw, f"Bayer{bayer}{bit_depth}" if bayer else f"Mono{bit_depth}")
    cv2.imwrite(path := tmp_path / f"x{suffix}", raw)
    encoding = PixelEncoding(bit_depth, bayer)
    np.testing.assert_array_equal(read_image(path, encoding), expected, strict=True)
    np.testing.assert_array_equal(validate_image_array(raw, encoding), expected, strict=True)


def write_pnm(path, values, bit_depth):
    header = f"P{5 if values.ndim == 2 else 6}\n# camera\n72 48\n{2**bit_depth - 1}\n"
    path.write_bytes(header.encode() + values.astype(">u2").tobytes())


def write_plain_pnm(path, values, bit_depth):
    header = f"P{2 if values.ndim == 2 else 3} 72 48 {2**bit_depth - 1}\n"
    path.write_text(header + " ".join(map(str, values.ravel())) + "\n")


def write_tiff_with_max_value(path, values, bit_depth):
    tifffile.imwrite(path, values, extratags=[(281, "H", 1, 2**bit_depth - 1)])


def write_packed_tiff(path, values, bit_depth):
    bits = np.unpackbits(values.astype(">u2").view(np.uint8).reshape(48, -1, 2), axis=2)[..., -bit_depth:]
    strip = np.packbits(bits.reshape(48, -1), axis=1).tobytes()
    channel_count = 1 if values.ndim == 2 else 3
    tags = {256: 72, 257: 48, 258: bit_depth, 259: 1, 262: min(channel_count, 2), 273: 8, 277: channel_count}
    tags |= {278: 48, 279: len(strip)}
    entries = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory)


@pytest.mark.parametrize(
    "write_file", [write_pnm, write_plain_pnm, write_tiff_with_max_value, write_packed_tiff]
)
@pytest.mark.parametrize("bit_depth", [10, 12, 14])
@pytest.mark.parametrize(
    "samples", [SAMPLES[..., 0], SAMPLES, SAMPLES[..., 0] >> 5], ids=["grey", "RGB", "dark"]
)
def test_declared_bit_depth_requires_no_option(tmp_path, write_file, bit_depth, samples):
    values = samples >> (16 - bit_depth)
    write_file(path := tmp_path / "x", values, bit_depth)
    expected = (values[..., ::-1] if values.ndim == 3 else values) << (16 - bit_depth)
    np.testing.assert_array_equal(read_image(path), expected, strict=True)
    np.testing.assert_array_equal(read_image(path, PixelEncoding(12)), expected)
    assert read_shape(path) == (48, 72)


@pytest.mark.parametrize(
    ("pixel_bits", "bits", "shifts"),
    [
        (32, 10, (0, 10, 20)),
        (32, 10, (22, 12, 2)),
        (32, 8, (8, 0, 24)),
        (32, 8, (0, 8, 16)),
        (16, 4, (0, 4, 8)),
    ],
)
@pytest.mark.parametrize("row_order", [1, -1])
def test_bmp_with_bit_fields_is_decoded(tmp_path, pixel_bits, bits, shifts, row_order):
    values = SAMPLES >> (16 - bits)
    words = (values.astype(np.int64) << shifts).sum(axis=2).astype(f"<u{pixel_bits // 8}")[::-row_order]
    masks = [(2**bits - 1) << shift for shift in reversed(shifts)]
    header = struct.pack(
        "<2sI4xIIiiHHI20xIII", b"BM", 0, 66, 40, 72, 48 * row_order, 1, pixel_bits, 3, *masks
    )
    (path := tmp_path / "x.bmp").write_bytes(header + words.tobytes())
    np.testing.assert_array_equal(
        read_image(path), values << 6 if bits == 10 else values * (255 // (2**bits - 1))
    )
    assert read_shape(path) == (48, 72)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ImageError, match="truncated"):
        read_image(path)


def test_encoding_that_contradicts_the_file_raises_error(tmp_path):
    cv2.imwrite(path := tmp_path / "x.png", SAMPLES >> 4)
    for encoding, message in (
        (PixelEncoding(), "--bit-depth 12"),
        (PixelEncoding(10), "exceeds the bit depth of 10"),
        (PixelEncoding(12, "RG"), "a colour image"),
    ):
        with pytest.raises(ImageError, match=message):
            read_image(path, encoding)
    with pytest.raises(ConfigError, match="not 'XY'"):
        PixelEncoding(bayer="XY")


def clear_scan_parameters(content):
    start = content.index(b"\xff\xda") + 2
    end = start + int.from_bytes(content[start : start + 2])
    return content[: end - 3] + bytes(3) + content[end:]


JPEG_ODDITIES = {
    "zeros before the end marker": lambda content: content[:-2] + bytes(500) + content[-2:],
    "zeros before each restart": lambda content: re.sub(RESTART_MARKER, bytes(11), content),
    "alignment before each restart": lambda content: re.sub(RESTART_MARKER, b"\x12\x9a\x33", content),
    "bytes between segments": lambda content: content.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1),
    "unknown JFIF version": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "zero scan parameters": clear_scan_parameters,
}


@pytest.mark.parametrize("oddity", JPEG_ODDITIES)
@pytest.mark.parametrize("restart_interval", [0, 2])
@pytest.mark.parametrize("image", [SMOOTH_IMAGE, SMOOTH_IMAGE[..., 0]], ids=["colour", "grey"])
def test_jpeg_oddity_is_accepted_but_never_hides_missing_data(tmp_path, oddity, restart_interval, image):
    plain = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_RST_INTERVAL, restart_interval))[1]
    content, add_oddity = plain.tobytes(), JPEG_ODDITIES[oddity]
    (path := tmp_path / "x.jpg").write_bytes(add_oddity(content))
    np.testing.assert_array_equal(read_image(path), cv2.imdecode(plain, cv2.IMREAD_UNCHANGED))

    scan_start = content.index(b"\xff\xda") + 14
    lengths = [*range(scan_start, len(content) - 60, 97)]
    lengths += [match.start() for match in re.finditer(RESTART_MARKER, content)]
    corrupt_files = [content[:length] + b"\xff\xd9" for length in lengths]
    corrupt_files.append(content[: scan_start + 50] + bytes(300) + content[scan_start + 350 :])
    for corrupt_content in corrupt_files:
        path.write_bytes(add_oddity(corrupt_content))
        with pytest.raises(ImageError, match="truncated or corrupt"):
            read_image(path)


def test_progressive_jpeg_with_padding_is_accepted(tmp_path):
    plain = cv2.imencode(".jpg", SMOOTH_IMAGE, (cv2.IMWRITE_JPEG_PROGRESSIVE, 1))[1]
    (path := tmp_path / "x.jpg").write_bytes(plain.tobytes()[:-2] + bytes(40) + b"\xff\xd9")
    np.testing.assert_array_equal(read_image(path), cv2.imdecode(plain, cv2.IMREAD_COLOR))
