import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from linesvc.errors import ImageError
from linesvc.image_io import encode_png, find_images, read_image, read_mask, read_shape

rng = np.random.default_rng(0)
PALETTE = rng.integers(256, size=(200, 3), dtype=np.uint8)
PALETTE_INDICES = rng.integers(200, size=(40, 56), dtype=np.uint8)
RGB = PALETTE[PALETTE_INDICES]
GREY = RGB[..., 0].copy()
RGB_16_BIT = rng.integers(65536, size=(40, 56, 3), dtype=np.uint16)


def convert_to_bgr(rgb):
    return rgb[..., ::-1] if rgb.ndim == 3 else rgb


def add_alpha(pixels, alpha):
    return np.dstack([pixels, np.broadcast_to(alpha, pixels.shape[:2]).astype(pixels.dtype)])


def create_palette_image(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    return image


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def assert_same_array(actual, expected):
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".tif"])
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(add_alpha(RGB, 255)), RGB),
        (Image.fromarray(add_alpha(RGB, GREY)), RGB),
        (create_palette_image(PALETTE_INDICES, PALETTE), RGB),
        (Image.fromarray(GREY), GREY),
        (Image.fromarray(GREY).convert("RGB"), GREY),
        (Image.fromarray(GREY).convert("RGBA"), GREY),
        (create_palette_image(PALETTE_INDICES, PALETTE[:, [0, 0, 0]]), GREY),
    ],
)
def test_read_image_is_independent_of_file_format(tmp_path, suffix, image, expected):
    image.save(path := tmp_path / f"Fliese grün 瓷砖{suffix}")
    assert_same_array(read_image(path), convert_to_bgr(expected))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("factor", [256, 257])
@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_8_bit_data_in_16_bit_file_is_reduced_to_uint8(tmp_path, suffix, factor, pixels):
    cv2.imwrite(path := tmp_path / f"x{suffix}", pixels * np.uint16(factor))
    assert_same_array(read_image(path), pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "pixels", [RGB_16_BIT, RGB_16_BIT[..., 0], RGB_16_BIT[..., 0] & 0xFFF0, add_alpha(RGB_16_BIT, 65535)]
)
def test_16_bit_data_retains_bit_depth(tmp_path, suffix, pixels):
    cv2.imwrite(path := tmp_path / f"x{suffix}", pixels)
    assert_same_array(read_image(path), pixels[..., :3] if pixels.ndim == 3 else pixels)


@pytest.mark.parametrize(
    ("stored_pixels", "options", "expected"),
    [
        (RGB_16_BIT, {"byteorder": ">"}, RGB_16_BIT),
        (RGB_16_BIT, {"tile": (16, 16), "compression": "zlib"}, RGB_16_BIT),
        (RGB_16_BIT, {"bigtiff": True}, RGB_16_BIT),
        (RGB.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, RGB),
        (~GREY, {"photometric": "miniswhite"}, GREY),
        (~RGB_16_BIT[..., 0], {"photometric": "miniswhite"}, RGB_16_BIT[..., 0]),
        (add_alpha(GREY, 255), {"photometric": "minisblack", "extrasamples": [2]}, GREY),
    ],
)
def test_read_image_decodes_tiff_layouts(tmp_path, stored_pixels, options, expected):
    tifffile.imwrite(path := tmp_path / "x.tif", stored_pixels, **options)
    assert_same_array(read_image(path), convert_to_bgr(expected))


@pytest.mark.parametrize(
    ("stored_pixels", "options", "expected_message"),
    [
        (RGB_16_BIT[..., 0] >> 4, {}, "12-bit"),
        (RGB_16_BIT >> 6, {}, "12-bit"),
        (RGB_16_BIT[..., 0].astype(np.float32), {}, "float32"),
        (RGB_16_BIT[..., 0].astype(np.int16), {}, "int16"),
        (RGB_16_BIT.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, "planar"),
        (np.stack([GREY, GREY]), {}, "several images"),
    ],
)
def test_ambiguous_tiff_raises_descriptive_error(tmp_path, stored_pixels, options, expected_message):
    tifffile.imwrite(path := tmp_path / "x.tif", stored_pixels, **options)
    with pytest.raises(ImageError, match=expected_message):
        read_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp"])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    Image.fromarray(GREY).save(unrotated_path := tmp_path / f"plain{suffix}")
    Image.fromarray(GREY).save(path := tmp_path / f"x{suffix}", exif=create_exif(orientation))
    expected = Image.fromarray(read_image(unrotated_path))
    expected.getexif()[0x0112] = orientation
    assert_same_array(read_image(path), np.asarray(ImageOps.exif_transpose(expected)))
    assert read_shape(path) == read_image(path).shape[:2]


@pytest.mark.parametrize("pixels", [GREY, RGB_16_BIT[..., 0]])
def test_read_image_decodes_pgm(tmp_path, pixels):
    cv2.imwrite(path := tmp_path / "x.pgm", pixels)
    assert_same_array(read_image(path), pixels)


def test_orientation_is_applied_to_16_bit_tiff(tmp_path):
    tifffile.imwrite(path := tmp_path / "x.tif", RGB_16_BIT, extratags=[(0x0112, "H", 1, 6)])
    assert_same_array(read_image(path), np.rot90(convert_to_bgr(RGB_16_BIT), -1))
    assert read_shape(path) == (56, 40)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_jpeg_decoding_matches_opencv(tmp_path, pixels, options):
    Image.fromarray(pixels).save(path := tmp_path / "x.jpg", **options)
    path.write_bytes(path.read_bytes() + b"vendor trailer")
    assert_same_array(read_image(path), cv2.imread(path, cv2.IMREAD_UNCHANGED))


def test_cmyk_jpeg_is_converted_to_bgr(tmp_path):
    Image.new("RGB", (32, 32), (200, 120, 40)).convert("CMYK").save(path := tmp_path / "x.jpg")
    np.testing.assert_allclose(read_image(path)[9, 9], (40, 120, 200), atol=3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.5, 0.95])
def test_truncated_file_raises_error(tmp_path, suffix, kept_fraction):
    Image.fromarray(RGB).save(path := tmp_path / f"x{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ImageError, match=f"x{suffix}"):
        read_image(path)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("trailer", [b"\xff\xd9", bytes(5000)], ids=["end marker", "padded"])
def test_truncated_jpeg_with_end_marker_or_padding_raises_error(tmp_path, trailer, progressive):
    Image.fromarray(RGB).save(path := tmp_path / "x.jpg", progressive=progressive)
    path.write_bytes(path.read_bytes()[:-300] + trailer)
    with pytest.raises(ImageError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("pixels", [RGB, RGB_16_BIT])
def test_png_checksum_mismatch_raises_error(tmp_path, pixels):
    content = bytearray(encode_png(pixels))
    content[-100] ^= 1
    (path := tmp_path / "x.png").write_bytes(content)
    with pytest.raises(ImageError):
        read_image(path)


def test_pixel_limit_is_checked_before_decoding(tmp_path):
    content = bytearray(encode_png(GREY))
    content[16:24] = struct.pack(">II", 40_000, 30_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (path := tmp_path / "x.png").write_bytes(content)
    with pytest.raises(ImageError, match="40000 x 30000 exceeds the limit"):
        read_image(path)


def test_find_images_sorts_by_name_and_skips_ignored_files(tmp_path):
    expected_names = ["a/1.PNG", "a/é.Jpeg", "b.tiff", "c.heic"]
    ignored_names = [
        "Thumbs.db",
        "a/._1.PNG",
        "a/1_MASK.png",
        "__MACOSX/a/x.png",
        ".cache/x.png",
        "notes.txt",
    ]
    for name in ignored_names + expected_names[::-1]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in expected_names]
    assert find_images(tmp_path / "a/1_MASK.png") == find_images(tmp_path / "Thumbs.db") == []
    with pytest.raises(ImageError, match="no such file"):
        find_images(tmp_path / "absent")


def test_non_utf8_file_name_is_read(tmp_path):
    (tmp_path / os.fsdecode(b"gr\xfcn.png")).write_bytes(encode_png(GREY))
    assert_same_array(read_image(*find_images(tmp_path)), GREY)


MASK = PALETTE_INDICES < 20


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(MASK),
        Image.fromarray(MASK.astype(np.uint8)),
        Image.fromarray(MASK.astype(np.uint16)),
        Image.fromarray(MASK[..., None] * np.uint8([0, 0, 1])),
        Image.fromarray(add_alpha(MASK[..., None] * np.uint8([255, 0, 0]), 255)),
        Image.fromarray(add_alpha(np.full_like(RGB, 255), MASK * 128)),
        Image.fromarray(add_alpha(np.zeros_like(RGB), MASK * 255)),
        create_palette_image(MASK.astype(np.uint8), np.uint8([[0, 0, 0], [128, 0, 0]])),
    ],
)
def test_read_mask_decodes_common_encodings(tmp_path, mask):
    Image.fromarray(RGB).save(tmp_path / "x.png")
    mask.save(tmp_path / "x_mask.png")
    assert_same_array(read_mask(tmp_path / "x_mask.png", tmp_path / "x.png"), MASK)


@pytest.mark.parametrize("saved_mask", [MASK, np.rot90(MASK, -1)], ids=["as stored", "as displayed"])
def test_mask_is_aligned_with_rotated_image(tmp_path, saved_mask):
    Image.fromarray(RGB).save(tmp_path / "x.jpg", exif=create_exif(6))
    Image.fromarray(saved_mask).save(tmp_path / "x_mask.png")
    assert_same_array(read_mask(tmp_path / "x_mask.png", tmp_path / "x.jpg"), np.rot90(MASK, -1))


def test_mask_size_mismatch_raises_error(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "x.png")
    Image.fromarray(MASK.T).save(tmp_path / "x_mask.png")
    with pytest.raises(ImageError, match="mask is 40 x 56, but its image is 56 x 40"):
        read_mask(tmp_path / "x_mask.png", tmp_path / "x.png")


@pytest.mark.parametrize(
    ("indices", "palette"),
    [
        (MASK, [[68, 1, 84], [253, 231, 36]]),
        (MASK, [[255, 255, 255], [0, 0, 0]]),
        (~MASK, [[255, 255, 255], [0, 0, 0]]),
        (np.zeros_like(MASK), [[68, 1, 84]]),
    ],
    ids=["coloured background", "black on white", "reordered by an optimiser", "empty"],
)
def test_palette_mask_background_may_have_any_colour(tmp_path, indices, palette):
    Image.fromarray(RGB).save(tmp_path / "x.png")
    create_palette_image(indices.astype(np.uint8), np.uint8(palette)).save(tmp_path / "x_mask.png")
    assert_same_array(read_mask(tmp_path / "x_mask.png", tmp_path / "x.png"), MASK & indices.any())


def test_jpeg_mask_has_no_ringing(tmp_path):
    disc = cv2.circle(np.zeros_like(GREY), (20, 20), 9, 255, -1)
    cv2.imwrite(path := tmp_path / "x.jpg", disc)
    assert_same_array(read_mask(path, path), disc > 0)


def test_find_images_skips_mask_directories(tmp_path):
    for name in ("crack/1.png", "solder_mask/1.png", "Masks/crack/1.png", "crack_gt/1.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "crack/1.png", tmp_path / "solder_mask/1.png"]
    assert find_images(tmp_path / "Masks") == [tmp_path / "Masks/crack/1.png"]
