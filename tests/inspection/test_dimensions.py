"""Dimensions, their calibration and their limits."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

from linesvc.camera.scale_calibration import fit_chessboard
from linesvc.config.rules import Rules
from linesvc.config.size import PlaneCalibration, SizeRules
from linesvc.errors import CameraError
from linesvc.inspection.inspector import Inspector
from linesvc.preprocessing.frame_validation import FrameLimits
from linesvc.reasons import ReasonCode
from linesvc.training.localization import fit_localizer
from tests.detection.scenes import (
    Scene,
    apply_area_lens,
    apply_line_scan_lens,
    make_disc,
    make_polygon,
    make_rectangle,
    render_chessboard,
    subtract_shapes,
    unite_shapes,
    write_samples,
)

TILE = make_rectangle(300, 150)
MAX_ERROR_MM = 0.25 * 2  # at 2 mm per pixel
SIZE = {"nominal_mm": [600, 300], "tolerance_mm": 2}


def fit_inspector(scene, shape, directory):
    """Without a detector, only the size can reject a part."""
    return Inspector("linesvc", fit_localizer(write_samples(scene.render_set(shape), directory)))


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    return fit_inspector(Scene(), TILE, tmp_path_factory.mktemp("tile"))


@pytest.fixture(scope="module")
def inspect_shape(inspector):
    def inspect_frame(shape, size=None, mm_per_pixel=2, **options):
        return inspector.inspect(
            Scene().render(shape, **options), Rules(mm_per_pixel=mm_per_pixel, size=size or {})
        )

    return inspect_frame


def test_error_is_under_quarter_pixel_through_rotation_light_and_focus(inspect_shape):
    rng = np.random.default_rng(0)
    for seed in range(16):
        length, width = rng.uniform((270, 140), (300, 160))
        pose = (*rng.uniform(-5, 5, 2), rng.uniform(-25, 25) * (seed % 4 > 0))
        options = {"seed": seed, "pose": pose, "blur": rng.uniform(0.4, 2.2), "gain": rng.uniform(0.7, 1.2)}
        dimensions = inspect_shape(make_rectangle(length, width), **options).dimensions
        assert (dimensions.length_mm, dimensions.width_mm) == pytest.approx(
            (2 * length, 2 * width), abs=MAX_ERROR_MM
        )
        assert dimensions.straightness_mm < MAX_ERROR_MM
        assert (
            dimensions.rectangularity_mm < 2 * MAX_ERROR_MM
        )  # the short side's error, over twice its length


def test_chips_and_lugs_move_nothing(inspect_shape):
    lugs = [lambda x, y, at=at: make_rectangle(14, 153)(x - at, y) for at in (-100, 0, 100)]
    shape = subtract_shapes(
        unite_shapes(TILE, *lugs), unite_shapes(make_disc(20, (150, 75)), make_disc(12, (-150, 5)))
    )
    for seed in range(3):
        dimensions = inspect_shape(shape, seed=seed).dimensions
        assert (dimensions.length_mm, dimensions.width_mm) == pytest.approx((600, 300), abs=MAX_ERROR_MM)
        assert max(dimensions.straightness_mm, dimensions.rectangularity_mm) < MAX_ERROR_MM


def test_straightness_and_rectangularity_are_measured_5_mm_from_corners(inspect_shape):
    bowed = inspect_shape(make_rectangle(300, 150, bow=4), {"straightness_mm": 3})
    assert bowed.dimensions.straightness_mm == pytest.approx(8 * (590 / 600) ** 2, abs=MAX_ERROR_MM)
    assert (bowed.verdict, bowed.reason_code) == ("reject", ReasonCode.SHAPE_OUT_OF_TOLERANCE)
    sheared = inspect_shape(make_rectangle(300, 150, shear=1), {"rectangularity_mm": 3})
    assert sheared.dimensions.rectangularity_mm == pytest.approx(590 / 150, abs=MAX_ERROR_MM)
    assert (sheared.verdict, "rectangularity" in sheared.reason) == ("reject", True)
    assert inspect_shape(TILE, {"straightness_mm": 1, "rectangularity_mm": 1}).verdict == "pass"


@pytest.mark.parametrize(
    ("length_mm", "width_mm", "expected_calibre", "expected_verdict"),
    [(599, 300, 1, "pass"), (601, 301, 2, "pass"), (603, 300, None, "reject"), (599, 297, 1, "reject")],
)
def test_tolerance_and_calibre(inspect_shape, length_mm, width_mm, expected_calibre, expected_verdict):
    calibres = [{"min_mm": 598, "max_mm": 600}, {"min_mm": 600, "max_mm": 602}]
    result = inspect_shape(make_rectangle(length_mm / 2, width_mm / 2), SIZE | {"calibres": calibres})
    assert (result.calibre, result.verdict) == (expected_calibre, expected_verdict)


@pytest.mark.parametrize(
    ("shape", "expected_code", "tolerance"),
    [
        (make_rectangle(304.5, 150), ReasonCode.SIZE_OUT_OF_TOLERANCE, SIZE | {"tolerance_mm": 10}),
        (make_rectangle(300, 147), ReasonCode.SIZE_OUT_OF_TOLERANCE, SIZE | {"tolerance_mm": 10}),
        (make_rectangle(300, 150, bow=2), ReasonCode.SHAPE_OUT_OF_TOLERANCE, {"straightness_mm": 5}),
    ],
)
def test_unlike_part_passes_only_with_tolerance(inspect_shape, shape, expected_code, tolerance):
    assert inspect_shape(shape, mm_per_pixel=None).reason_code == expected_code
    assert inspect_shape(shape, tolerance).verdict == "pass"
    assert inspect_shape(TILE, mm_per_pixel=None, blur=1.8, gain=0.85).verdict == "pass"


def test_tolerance_that_cannot_be_checked_is_uninspected(inspector, inspect_shape):
    assert inspect_shape(TILE, SIZE, mm_per_pixel=None).reason_code == ReasonCode.SCALE_MISSING
    rules = Rules(mm_per_pixel=2, size=SIZE)
    for background in (None, replace(inspector.localizer.background, allows_cut_off=True)):
        other = replace(inspector, localizer=replace(inspector.localizer, background=background))
        result = other.inspect(Scene().render(TILE, pose=(70, 0, 0)), rules)
        assert (result.verdict, result.dimensions) == ("uninspected", None)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({"nominal_mm": [600, 300]}, "both"),
        ({"calibres": [{"min_mm": 2, "max_mm": 1}]}, "less than"),
        ({"calibres": [{"min_mm": 1, "max_mm": 3}, {"min_mm": 2, "max_mm": 4}]}, "overlap"),
    ],
)
def test_invalid_size_rules_are_rejected(size, message):
    with pytest.raises(ValueError, match=message):
        SizeRules(**size)


def test_hexagon_is_measured_across_corners_and_flats(tmp_path):
    hexagon_inspector = fit_inspector(Scene(), make_polygon(6, 120), tmp_path)
    for seed, apothem in enumerate((119.5, 120, 120.6)):
        result = hexagon_inspector.inspect(
            Scene().render(make_polygon(6, apothem), seed), Rules(mm_per_pixel=1)
        )
        expected = 4 * apothem / 3**0.5, 2 * apothem
        assert (result.dimensions.length_mm, result.dimensions.width_mm) == pytest.approx(expected, abs=0.5)
    assert hexagon_inspector.inspect(Scene().render(make_polygon(6, 122)), Rules()).verdict == "reject"


@pytest.mark.parametrize("lens", [apply_area_lens, apply_line_scan_lens])
def test_chessboard_corrects_lens_perspective_and_two_scales(lens, tmp_path):
    scene = Scene(size=(420, 360), lens=lens)
    fit = fit_chessboard(render_chessboard(scene, 2), square_mm=48)
    calibration = PlaneCalibration.model_validate(fit.calibration.model_dump(mode="json"))
    assert (calibration.line_scan_tilt is not None) == (lens is apply_line_scan_lens)
    lens_inspector = fit_inspector(scene, TILE, tmp_path)
    rules = Rules(mm_per_pixel=calibration.mm_per_pixel, calibration=calibration, size=SIZE)
    for seed, pose in enumerate([(0, 0, 0.5), (8, -25, 2), (-10, 22, -3)]):
        image = scene.render(TILE, seed, pose)
        dimensions = lens_inspector.inspect(image, rules).dimensions
        assert (dimensions.length_mm, dimensions.width_mm) == pytest.approx((600, 300), abs=MAX_ERROR_MM)
        assert max(dimensions.straightness_mm, dimensions.rectangularity_mm / 2) < MAX_ERROR_MM
    other_rules = rules.model_copy(
        update={"calibration": calibration.model_copy(update={"frame_width": 500})}
    )
    assert lens_inspector.inspect(image, other_rules).reason_code == ReasonCode.FRAME_SIZE_MISMATCH


def test_buckled_chessboard_is_rejected():
    scene = Scene(size=(420, 360), lens=lambda x, y: (x, y + 2 * np.sin(y / 25)))
    with pytest.raises(CameraError, match="must be flat"):
        fit_chessboard(render_chessboard(scene, 0), 48)


def test_frames_may_differ_in_length(inspector):
    for rows in (220, 700):
        result = inspector.inspect(Scene(size=(400, rows)).render(TILE), Rules(mm_per_pixel=2, size=SIZE))
        assert result.verdict == "pass"


def test_slab_is_localised_without_copy_of_frame(inspector):
    image = np.full((16384, 8192), 24, np.uint8)
    cv2.fillPoly(image, [np.int32([(300, 200), (7900, 300), (7692, 16100), (92, 16000)])], 170)
    background = replace(inspector.localizer.background, colour=np.array([24.0]), part_area=0, stride=64)
    localizer = replace(inspector.localizer, limits=FrameLimits(), background=background)
    tracemalloc.start()
    face = localizer.localize_part(image).face
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert face.min() == 170
    assert face.shape == pytest.approx((15750, 7550), abs=5)
    assert peak_bytes < face.nbytes + 40e6


def test_repeatability_command(inspector, tmp_path):
    inspector.save(model_path := tmp_path / "tile.model")
    write_samples(Scene().render_set(TILE, 10), passes := tmp_path / "passes")

    def run_command(*arguments):
        command = [
            sys.executable,
            "-m",
            "linesvc",
            "repeatability",
            model_path,
            passes,
            "--mm-per-pixel",
            "2",
        ]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)

    wide, narrow, missing = (
        run_command("--tolerance-mm", "2"),
        run_command("--tolerance-mm", "0.05"),
        run_command(),
    )
    assert (wide.returncode, narrow.returncode, missing.returncode) == (0, 1, 2)
    assert float(wide.stdout.splitlines()[1].split()[1]) == pytest.approx(600, abs=0.2)
    assert "length_mm, width_mm exceeds" in narrow.stdout
    assert "no tolerance" in missing.stderr
