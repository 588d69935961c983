import numpy as np
import pytest

from linesvc.camera.base import CameraSettingError
from linesvc.camera.flat_field import FlatField
from linesvc.camera.scale_calibration import fit_chessboard, measure_part_scale
from linesvc.errors import CameraError, ImageError
from tests.camera.scenes import generate_vignetting, render_chessboard, render_part


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channel_gains", [1, (0.7, 1, 0.9)])
def test_flat_field_corrects_vignetting_and_preserves_colour(tmp_path, dtype, channel_gains):
    illumination = np.squeeze(generate_vignetting(403, 301)[..., None] * np.float32(channel_gains))
    (path := tmp_path / "flat").write_bytes(FlatField.measure(0.8 * illumination).to_bytes())
    full_scale = np.iinfo(dtype).max
    image = (0.6 * full_scale * illumination).round().astype(dtype)
    image[0, 0] = full_scale
    corrected = FlatField.load(path).apply(image)
    assert (corrected.dtype, np.min(corrected[0, 0])) == (dtype, full_scale)
    assert np.abs(corrected[1:] / (0.6 * full_scale * np.array(channel_gains)) - 1).max() < 0.025


def test_flat_field_ignores_dust_on_target():
    white = np.full((640, 640), 0.8, np.float32)
    white[300:308, 300:308] = 0.3
    assert np.ptp(FlatField.measure(white).apply(np.full((640, 640), 100, np.uint8))) == 0


def test_line_scan_flat_field_applies_to_any_height():
    illumination = np.tile(generate_vignetting(400, 9)[4], (50, 1))
    corrected = FlatField.measure(0.8 * illumination, is_line_scan=True).apply(
        (200 * illumination[:31]).round().astype(np.uint8)
    )
    assert np.abs(corrected - 200.0).max() <= 2


def test_flat_field_rejects_bad_target_wrong_shape_and_corrupt_file(tmp_path):
    half_lit = np.tile(np.float32([0.8, 0.05]).repeat(50), (80, 1))
    for white, expected_message in [
        (half_lit * 2, "overexposed"),
        (half_lit / 4, "too dark"),
        (half_lit, "must fill the frame"),
    ]:
        with pytest.raises(CameraError, match=expected_message):
            FlatField.measure(white)
    flat_field = FlatField.measure(0.8 * generate_vignetting(100, 80))
    with pytest.raises(ImageError, match="for 100 x 80 grey, not 100 x 80 colour"):
        flat_field.apply(np.zeros((80, 100, 3), np.uint8))
    (path := tmp_path / "flat").write_bytes(flat_field.to_bytes()[:-50])
    with pytest.raises(CameraSettingError, match="corrupt or missing"):
        FlatField.load(path)


@pytest.mark.parametrize("angle_degrees", [0, 7, 80])
def test_scale_error_is_below_0_3_percent(angle_degrees):
    calibration = fit_chessboard(render_chessboard(angle_degrees), 10).calibration
    assert calibration.mm_per_pixel == pytest.approx(10 / 30, rel=0.002)
    for image in (
        render_part(angle_degrees),
        255 - render_part(angle_degrees),
        render_part(angle_degrees).astype(np.uint16) << 8,
    ):
        assert measure_part_scale(image, (300, 450)) == pytest.approx(1.5, rel=0.003)


def test_scale_rejects_invalid_target():
    for measure_scale, expected_message in [
        (lambda: fit_chessboard(render_part(0), 10), "no chessboard"),
        (lambda: measure_part_scale(render_part(0), (300, 300)), "Check the size given"),
        (lambda: measure_part_scale(render_part(0)[:, 150:], (300, 450)), "must be entirely inside"),
        (lambda: measure_part_scale(np.full((99, 99), 9, np.uint8), (1, 1)), "no part"),
    ]:
        with pytest.raises(CameraError, match=expected_message):
            measure_scale()


def test_flat_field_file_has_version_1_keys(tmp_path):
    gain, path = np.full((4, 4), 1.5, np.float32), tmp_path / "flat.npz"
    np.savez(path, format=1, gain=gain, shape=(80, 100))
    flat_field = FlatField.load(path)
    assert np.all(flat_field.apply(np.full((80, 100), 100, np.uint8)) == 150)
    path.write_bytes(flat_field.to_bytes())
    with np.load(path) as archive:
        assert (set(archive), archive["format"]) == ({"format", "gain", "shape"}, 1)


def test_flat_field_file_of_newer_version_is_rejected(tmp_path):
    np.savez(path := tmp_path / "flat.npz", format=2)
    with pytest.raises(CameraSettingError, match="newer linesvc: format version 2, supported version 1"):
        FlatField.load(path)
