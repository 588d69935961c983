import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from skimage import color

from linesvc.config.rules import Rules
from linesvc.config.shade import ShadeRules
from linesvc.inspection.inspector import Inspector
from linesvc.inspection.shade import ShadeClassifier
from linesvc.parallel import ignore_progress
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.results import InspectionResult
from linesvc.runtime.shade_drift_monitor import ShadeDriftMonitor
from linesvc.simulation.tiles import Product
from linesvc.training.localization import fit_localizer
from linesvc.training.shade import fit_shade
from tests.detection.scenes import Scene, make_rectangle, write_samples

REFERENCE = (50.0, 5.0, 10.0)


def classify_colour(lab, verdict="pass", **rules):
    pixel = np.rint(65535 * color.lab2rgb(np.array(lab, float))[::-1]).astype(np.uint16)
    result = InspectionResult(verdict=verdict)
    ShadeClassifier(REFERENCE, checks_colour=False).update_result(
        PartImage(np.tile(pixel, (30, 30, 1))), Rules(shade=ShadeRules(**rules)), result
    )
    return result


def collect_alarms(offsets, **rules):
    monitor, rules = ShadeDriftMonitor(), ShadeRules(**rules)
    results = [
        InspectionResult(verdict="pass", lab=tuple(REFERENCE + offset), shade_offset=tuple(offset.tolist()))
        for offset in offsets
    ]
    return [monitor.add_result(result, rules) for result in results]


def test_colour_and_distance_match_scikit_image():
    result = classify_colour((55, 2, 14))
    assert result.lab == pytest.approx((55, 2, 14), abs=0.02)
    assert result.shade_offset == pytest.approx((5, -3, 4), abs=0.02)
    assert result.shade_distance == pytest.approx(color.deltaE_ciede2000(REFERENCE, (55, 2, 14)), abs=0.03)
    assert result.verdict == "pass"


def test_lighter_and_darker_tiles_get_different_classes():
    lightnesses = 50, 51.2, 48.8, 52, 48, 56, 44, 59, 41
    assert [classify_colour((lightness, 5, 10)).shade for lightness in lightnesses] == [
        1,
        1,
        1,
        2,
        3,
        4,
        5,
        0,
        0,
    ]
    assert classify_colour((50, 9, 10)).shade == 0  # too red for any


def test_recipe_overrides_reference_and_classes():
    assert classify_colour((60, 0, 0), reference=(60, 0, 0)).shade_distance == pytest.approx(0, abs=0.03)
    classes = [(50, 5, 10), (50, 5, 12), (70, 0, 0)]
    assert [
        classify_colour(lab, classes=classes).shade
        for lab in [(50, 5, 10.7), (50, 5, 11.3), (71, 0, 0), (60, 0, 0)]
    ] == [1, 2, 3, 0]


def test_distance_limit_rejects_and_retains_defect_reason():
    assert classify_colour((52, 5, 10), reject_beyond=3).verdict == "pass"
    far = classify_colour((55, 5, 10), reject_beyond=3)
    assert (far.verdict, far.reason.startswith("off shade")) == ("reject", True)
    assert classify_colour((55, 5, 10), "reject", reject_beyond=3).reason is None


def test_drift_alarm_lasts_until_colour_returns():
    offsets = np.random.default_rng(12).normal(0, 0.4, (1300, 3))
    offsets[100:1200, 0] -= np.linspace(0, 30, 1100).clip(max=3)
    alarms = collect_alarms(offsets)
    assert not any(alarms[:180])
    assert all(
        alarm and "darker" in alarm.message for alarm in alarms[230:1200]
    )  # the reference does not adapt
    assert not any(alarms[1230:])


def test_drift_ignores_outliers_and_variance_but_detects_shift():
    rng = np.random.default_rng(13)
    steady = rng.normal(0, 0.3, (300, 3))
    steady[::5] += 20
    assert not any(collect_alarms(steady))
    stone = rng.normal(0, (6, 1, 2), (1000, 3))
    assert not any(collect_alarms(stone))
    assert "yellower" in collect_alarms(stone[:100] + np.array([0, 0, 5]))[-1].message


def test_uninspected_part_retains_the_alarm():
    monitor, rules = ShadeDriftMonitor(), ShadeRules(drift_parts=5)
    for _ in range(5):
        alarm = monitor.add_result(classify_colour((56, 5, 10)), rules)
    assert "lighter" in alarm.message
    assert monitor.add_result(InspectionResult(verdict="uninspected"), rules) == alarm


def test_drift_monitor_imports_no_heavy_library():
    script = "import sys, linesvc.runtime.shade_drift_monitor\n"
    script += "print(*{'numba', 'cv2', 'sklearn'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def fit_shade_inspector(images, directory):
    samples = write_samples(images, directory)
    localizer = fit_localizer(samples)
    return Inspector("linesvc", localizer, shade=fit_shade(samples, localizer, ignore_progress))


@pytest.mark.parametrize("is_released", [False, True])
def test_foreign_colour_is_rejected_and_change_of_light_is_not(is_released, tmp_path):
    product = Product(400, 320, colour=True, on_belt=True, vein_strength=0.6)
    inspector = fit_shade_inspector([product.generate_tile(number).image for number in range(16)], tmp_path)
    if is_released:
        inspector.shade = ShadeClassifier(
            inspector.shade.reference, min_level=inspector.localizer.limits.min_level
        )
    escape_count = 0
    for number in range(100, 130):
        foreign = product.generate_tile(number, shade=11).image
        result = inspector.inspect(foreign, Rules())
        escape_count += not result.shade and result.reason_code != ReasonCode.FOREIGN_COLOUR
        for gain in (0.85, 1.15):
            image = cv2.convertScaleAbs(product.generate_tile(number).image, alpha=gain)
            assert inspector.inspect(image, Rules()).verdict == "pass"
    assert escape_count <= is_released  # a released model has no measured range of hues
    classes = [inspector.inspect(foreign, Rules()).lab]
    assert inspector.inspect(foreign, Rules(shade={"classes": classes})).verdict == "pass"


def render_white_patch(x, y, rng):
    return np.where((np.abs(x + 85) < 10) & (np.abs(y) < 12), 205, 24)


WHITE_SCENE, WHITE_TILE = Scene(size=(200, 160), belt=render_white_patch), make_rectangle(120, 110)
WHITE_RULES = Rules(shade={"white_reference": {"box": [8, 72, 22, 88]}})


@pytest.fixture(scope="module")
def white_inspector(tmp_path_factory):
    return fit_shade_inspector(WHITE_SCENE.render_set(WHITE_TILE, 10), tmp_path_factory.mktemp("white"))


def test_white_reference_cancels_lamp(white_inspector):
    rng, uncorrected_shades = np.random.default_rng(0), []
    for seed in range(100, 130):
        expected = white_inspector.inspect(WHITE_SCENE.render(WHITE_TILE, seed), WHITE_RULES)
        image = WHITE_SCENE.render(
            WHITE_TILE, seed, gain=rng.uniform(0.85, 1.15) * rng.uniform(0.95, 1.05, 3)
        )
        result = white_inspector.inspect(image, WHITE_RULES)
        assert (result.verdict, result.shade) == ("pass", expected.shade)
        assert result.lab == pytest.approx(expected.lab, abs=0.4)
        uncorrected_shades.append(white_inspector.inspect(image, Rules()).shade)
    assert uncorrected_shades.count(1) < 10


@pytest.mark.parametrize(
    ("region", "gain", "message"),
    [
        (np.s_[75:80, 10:15], 0.8, "soiled"),
        (np.s_[60:100, :26], 0.7, "nominal level"),
        (np.s_[60:100, :26], (0.75, 1, 1), "colour cast"),
        (np.s_[60:100, :26], 1.3, "saturated"),
    ],
)
def test_invalid_white_reference_is_uninspected(white_inspector, region, gain, message):
    image = WHITE_SCENE.render(WHITE_TILE)
    image[region] = (image[region] * np.array(gain)).clip(0, 255)
    result = white_inspector.inspect(image, WHITE_RULES)
    assert (result.verdict, result.reason_code) == ("uninspected", ReasonCode.WHITE_REFERENCE_INVALID)
    assert message in result.reason


@pytest.mark.parametrize(
    ("box", "message"),
    [([90, 70, 110, 90], "covers"), ([2, 2, 20, 20], "soiled|no white"), ([0, 0, 9, 999], "outside")],
)
def test_misplaced_white_reference_is_uninspected(white_inspector, box, message):
    result = white_inspector.inspect(
        WHITE_SCENE.render(WHITE_TILE), Rules(shade={"white_reference": {"box": box}})
    )
    assert re.search(message, result.reason)
